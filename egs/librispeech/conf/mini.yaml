# For 5 hours on a CPU: mini_quick.yaml with a deeper model, more epochs, and CR-CTC on two strongly
# augmented views, without which it would learn its 28 speakers by heart.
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
  options: {dim: 160, layers: 7, frontend_channels: 24}
  subtract_utterance_mean: true
augment:
  freq_mask_share: 0.2
  time_masks_per_second: 2.5
  time_mask_frames: 12
  freq_warp: 0.06
criterion:
  backend: torch
  consistency: 0.2
optim:
  name: muon
  lr: 0.006
  weight_decay: 0.1
  warmup_share: 0.01
  decay: linear
train:
  epochs: 32
  batch_seconds: 50
  dev_seconds: 1200
  log_every: 50
parallel:
  warm_share: 0.02
