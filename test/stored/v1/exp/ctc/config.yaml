features:
  sample_rate: 8000
  num_bins: 8
  speeds:
  - 1.0
  storage: plain
text:
  unicode: NFC
  case: keep
  punctuation: keep
  noise_tags:
  - <*>
  - '[*]'
  - ++*++
  score_by: auto
tokens:
  kind: bpe
  vocab_size: 500
  source:
audit:
  wordless: train
  max_drop_share: 0.1
  max_unknown_share: 0.05
model:
  class: conv
  options:
    dim: 12
    layers: 1
    kernel_size: 3
    frontend_channels: 4
  subtract_utterance_mean: false
augment:
  freq_masks: 0
  freq_mask_share: 0.2
  time_masks_per_second: 0.0
  time_mask_frames: 10
  noise_dir:
  noise_share: 0.5
  noise_snr:
  - 5.0
  - 20.0
criterion:
  backend: auto
optim:
  name: adamw
  lr: 0.02
  momentum: 0.9
  weight_decay: 0.01
  warmup_share: 0.1
  decay: cosine
  final_lr_share: 0.02
train:
  epochs: 40
  seed: 0
  precision: fp32
  device: cpu
  batch_seconds: 2.0
  accumulate: 1
  log_every: 1000
  checkpoint_every: 0
  keep_checkpoints: 1
  combine_last: 1
  freeze: []
parallel:
  warm_share: 0.2
  warm_dev_error:
  period: 8
  method: orthogonal
  lr_exponent: 0.5
  deadline_seconds: 300.0
guards:
  enabled: true
  incident_mb: 2000.0
