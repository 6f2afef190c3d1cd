# Phones let rare words share their data with common ones, and two views of each utterance keep a long
# run on so little speech from learning it by heart.
features:
  num_bins: 40
tokens:
  kind: phone
model:
  class: conv
  options: {dim: 160, layers: 6, kernel_size: 5}
  subtract_utterance_mean: true
augment:
  freq_warp: 0.04
criterion:
  consistency: 0.2
optim:
  lr: 0.003
  weight_decay: 0.1
  warmup_share: 0.02
  decay: linear
train:
  epochs: 80
  batch_seconds: 30
  log_every: 100
