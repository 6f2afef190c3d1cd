# The fixed yardstick for comparisons: word units, a model under 1M parameters, 20 epochs, about 30 s of
# audio a batch, AdamW at 0.003, one forward pass a step, a checkpoint every epoch. Do not tune those.
features:
  num_bins: 40
tokens:
  kind: word
model:
  class: conv
  options: {dim: 192, layers: 3, kernel_size: 7}
  subtract_utterance_mean: true
augment:
  freq_mask_share: 0.1
  time_masks_per_second: 0.5
optim:
  name: adamw
  lr: 0.003
  weight_decay: 0.1
  warmup_share: 0.05
  decay: linear
train:
  epochs: 20
  batch_seconds: 30
  accumulate: 1
parallel:
  warm_share: 0.2
  period: 8
