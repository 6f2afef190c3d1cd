# The fixed yardstick for comparisons: word units, a model under 1M parameters, 20 epochs, about 30 s of
# audio a batch, AdamW at 0.003, one forward pass a step, a checkpoint every epoch. Do not tune those.
tokens:
  kind: word
model:
  class: conv
optim:
  name: adamw
  lr: 0.003
train:
  epochs: 20
  batch_seconds: 30
  accumulate: 1
parallel:
  warm_share: 0.2
  period: 8
