# The model of quick.yaml, trained three times as long and with the default, heavier masks.
features:
  num_bins: 40
tokens:
  kind: word
model:
  class: conv
  subtract_utterance_mean: true
optim:
  lr: 0.003
  weight_decay: 0.1
  warmup_share: 0.02
  decay: linear
train:
  epochs: 60
  batch_seconds: 30
  log_every: 100
