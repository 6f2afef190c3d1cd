# Sized for two CPU cores. A row of features is 40 samples of signal, so nothing made for spectra applies.
features:
  num_bins: 40
  speeds: [1.0]
tokens:
  kind: word
model:
  class: basecaller
  options: {dim: 64, layers: 3, subsampling: 5}
augment:
  freq_masks: 0
  time_masks_per_second: 0
criterion:
  class: flipflop
optim:
  lr: 0.01
  warmup_share: 0.03
  decay: linear
train:
  epochs: 3
  batch_seconds: 3.2
  log_every: 50
  combine_last: 1
graph:
  enabled: false
parallel:
  warm_share: 0.2
