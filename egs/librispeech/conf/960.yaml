# For 960 hours on GPUs with bf16. Not tuned.
features:
  storage: compressed
tokens:
  kind: bpe
  vocab_size: 500
model:
  class: conformer
  options: {dim: 512, layers: 17, heads: 8, frontend_channels: 128}
augment:
  freq_mask_share: 0.3
  time_masks_per_second: 0.7
  time_mask_frames: 40
optim:
  name: muon
  lr: 0.001
  weight_decay: 0.05
  warmup_share: 0.005  # about 1,400 steps; one GPU trains alone until the rate is high enough to learn
  decay: linear
train:
  epochs: 50
  batch_seconds: 600
  precision: bf16
  log_every: 100
  combine_last: 5
  checkpoint_every: 1000
