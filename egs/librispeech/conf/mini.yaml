# For 5 hours on a CPU: mini_quick.yaml with a deeper front end, a little more augmentation and more epochs.
features:
  num_bins: 40
text:
  case: upper
tokens:
  kind: phone
  lexicon: cmudict
  stress: remove
  word_ends: marked
  guess: true
model:
  class: gconv
  options: {dim: 160, layers: 6, frontend_channels: 32, frontend_blocks: 2}
  subtract_utterance_mean: true
augment:
  freq_mask_share: 0.2
  time_masks_per_second: 2.5
  time_mask_frames: 12
  freq_warp: 0.05
criterion:
  backend: torch
optim:
  name: muon
  lr: 0.006
  weight_decay: 0.1
  warmup_share: 0.01
  decay: linear
train:
  epochs: 50
  batch_seconds: 70
  dev_seconds: 1200
  log_every: 50
