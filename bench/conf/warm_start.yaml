# The tokens, masks, rate and 1,400 steps of warm-up of LibriSpeech's 960.yaml, for a CPU and Mini LibriSpeech.
features: {num_bins: 40}
text: {case: upper}
tokens: {kind: bpe, vocab_size: 500}
model:
  class: conformer
  options: {dim: 144, layers: 4, heads: 4, frontend_channels: 16}
augment: {freq_mask_share: 0.3, time_masks_per_second: 0.7, time_mask_frames: 40}
criterion: {backend: torch}
optim: {name: muon, lr: 0.001, weight_decay: 0.05, warmup_share: 0.088, decay: linear}
train: {epochs: 50, batch_seconds: 70, dev_seconds: 300, log_every: 50}
