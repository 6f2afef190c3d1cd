# For 5 hours on a CPU: mini_quick.yaml with a larger model, stronger augmentation and more epochs.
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
  options: {dim: 192, layers: 7, dropout: 0.15}
  subtract_utterance_mean: true
augment:
  freq_mask_share: 0.15
  time_masks_per_second: 1.0
  freq_warp: 0.05
criterion:
  backend: torch
optim:
  name: muon
  lr: 0.005
  weight_decay: 0.1
  warmup_share: 0.01
  decay: linear
train:
  epochs: 50
  batch_seconds: 70
  dev_seconds: 1200
  log_every: 50
parallel:
  warm_share: 0.02
