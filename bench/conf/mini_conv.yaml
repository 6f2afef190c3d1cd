# A convolutional model under AdamW, on phones with <space> between the words.
features:
  num_bins: 40
text:
  case: upper
tokens:
  kind: phone
  lexicon: cmudict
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
