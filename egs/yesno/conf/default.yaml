features:
  sample_rate: 8000
  num_bins: 23
tokens:
  kind: word
model:
  class: conv
  options: {dim: 64, layers: 3, frontend_channels: 16}
optim:
  lr: 0.003
train:
  epochs: 40
  batch_seconds: 15
