features: {sample_rate: 8000, num_bins: 8, speeds: [1.0]}
tokens: {kind: bpe}
model:
  class: conv
  options: {dim: 12, layers: 1, kernel_size: 3, frontend_channels: 4}
augment: {freq_masks: 0, time_masks_per_second: 0}
optim: {lr: 0.02}
train: {epochs: 40, batch_seconds: 2, log_every: 1000, keep_checkpoints: 1, combine_last: 1, device: cpu}
