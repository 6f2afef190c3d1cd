features:
  num_bins: 40
tokens:
  kind: bpe
  vocab_size: 200
model:
  class: gconv
  options: {dim: 128, layers: 4, frontend_channels: 16}
  subtract_utterance_mean: true
augment:
  freq_mask_share: 0.1
  time_masks_per_second: 0.5
  freq_warp: 0.04
optim:
  name: muon
  lr: 0.005
  weight_decay: 0.1
  warmup_share: 0.05
  decay: linear
train:
  epochs: 10
  batch_seconds: 30
  log_every: 50
