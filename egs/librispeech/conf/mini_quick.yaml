# The yardstick on continuous speech: at most 25 minutes of training on 2 cores.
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
  options: {dim: 160, layers: 6, frontend_channels: 24}
  subtract_utterance_mean: true
augment:
  freq_mask_share: 0.2
  time_masks_per_second: 2.0
  time_mask_frames: 12
  freq_warp: 0.04
criterion:
  backend: torch
optim:
  name: muon
  lr: 0.007
  weight_decay: 0.1
  warmup_share: 0.02
  decay: linear
train:
  epochs: 20
  batch_seconds: 70
  dev_seconds: 1200
  log_every: 50
