features:
  num_bins: 40
tokens:
  kind: bpe
  vocab_size: 200
model:
  class: conv
  subtract_utterance_mean: true
optim:
  lr: 0.003
train:
  epochs: 10
  batch_seconds: 30
parallel:
  warm_share: 0.3
