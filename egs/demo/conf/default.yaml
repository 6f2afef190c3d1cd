features:
  num_bins: 40
tokens:
  kind: bpe
  vocab_size: 200
model:
  class: conv
  subtract_utterance_mean: true
augment:
  freq_mask_share: 0.1
  time_masks_per_second: 0.5
optim:
  lr: 0.003
  weight_decay: 0.1
  decay: linear
train:
  epochs: 13
  batch_seconds: 30
  log_every: 50
parallel:
  warm_share: 0.3
