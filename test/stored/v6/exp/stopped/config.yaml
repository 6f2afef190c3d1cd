source:
  columns: {}
  tiers: []
features:
  kind: filterbank
  sample_rate: 8000
  num_bins: 8
  speeds:
  - 1.0
  storage: plain
text:
  unicode: NFC
  case: keep
  punctuation: keep
  language:
  noise_tags:
  - <*>
  - '[*]'
  - ++*++
  score_by: auto
tokens:
  kind: bpe
  vocab_size: 500
  source:
  lexicon:
  word_ends: space
  stress: keep
  guess: false
audit:
  wordless: train
  max_drop_share: 0.1
  max_unknown_share: 0.05
model:
  class: user_models:Faulty
  options:
    fault: weights
    first: 70
  subtract_utterance_mean: false
augment:
  freq_masks: 0
  freq_mask_share: 0.2
  freq_warp: 0.0
  time_masks_per_second: 0.0
  time_mask_frames: 10
  noise_dir:
  noise_share: 0.5
  noise_snr:
  - 5.0
  - 20.0
criterion:
  class: ctc
  backend: auto
  consistency: 0.1
optim:
  name: adamw
  lr: 0.02
  momentum: 0.9
  weight_decay: 0.01
  warmup_share: 0.1
  decay: cosine
  final_lr_share: 0.02
  groups: []
train:
  epochs: 30
  seed: 0
  precision: fp32
  device: cpu
  batch_seconds: 2.0
  fit_batch: false
  compile: false
  accumulate: 1
  dev_seconds:
  log_every: 1000
  checkpoint_every: 0
  keep_checkpoints: 1
  combine_last: 1
  freeze:
  - norm.bias
parallel:
  warm_share: 0.5
  warm_dev_error:
  period:
  method: orthogonal
  lr_exponent: 0.5
  deadline_seconds: 300.0
guards:
  enabled: true
  incident_mb: 2000.0
graph:
  enabled: true
  order: 3
  units: auto
  engine: auto
  text: []
  arpa:
  lexicon:
  max_arcs: 30000000
decode:
  lm_weights:
  - 0.1
  - 0.2
  - 0.35
  - 0.5
  - 0.75
  - 1.0
  - 1.5
  word_penalties:
  - -3.0
  - -2.0
  - -1.0
  - 0.0
  - 1.0
  - 2.0
  - 3.0
  prior_weights:
  - 0.0
  - 0.2
  - 0.4
  - 0.6
  - 0.8
  beam: 20.0
  hypotheses: 300
  lattice_beam: 12.0
  max_active: 5000
  nbest: 0
