# Phones let rare words share their data with common ones, and two views of each utterance keep a long
# run on so little speech from learning it by heart.
features:
  num_bins: 40
tokens:
  kind: phone
model:
  class: gconv
  options: {dim: 160, layers: 6, frontend_channels: 32, frontend_blocks: 2}
  subtract_utterance_mean: true
augment:
  freq_warp: 0.04
criterion:
  consistency: 0.2
optim:
  name: muon
  lr: 0.005
  weight_decay: 0.1
  warmup_share: 0.02
  decay: linear
train:
  epochs: 50
  batch_seconds: 40
  log_every: 100
