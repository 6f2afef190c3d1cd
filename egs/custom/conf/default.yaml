# For up to a few hours: a small model that a CPU can train. egs/librispeech/conf has larger ones.
# Chinese and Japanese want tokens.kind=char.
features:
  num_bins: 40
text:
  case: lower
  punctuation: remove
tokens:
  kind: bpe
  vocab_size: 150
model:
  class: conv
  options: {dim: 256, layers: 4}
  subtract_utterance_mean: true
optim:
  lr: 0.003
  weight_decay: 0.1
  decay: linear
train:
  epochs: 30
  batch_seconds: 60
