# For 100 hours on GPUs with bf16. Not tuned.
features:
  storage: compressed
tokens:
  kind: bpe
  vocab_size: 500
model:
  class: conformer
  options: {dim: 256, layers: 12, heads: 4}
augment:
  freq_mask_share: 0.3
  time_masks_per_second: 0.7
  time_mask_frames: 40
optim:
  name: muon
  lr: 0.002
  weight_decay: 0.05
  warmup_share: 0.02  # about 1,400 steps
  decay: linear
train:
  epochs: 60
  batch_seconds: 300
  precision: bf16
  log_every: 100
  combine_last: 5
