# A Conformer that one CPU core can take through the LibriSpeech sample in seconds.
tokens:
  kind: bpe
  vocab_size: 100
model:
  class: conformer
  options: {dim: 96, layers: 4, heads: 4, kernel_size: 15, frontend_channels: 16}
train:
  epochs: 40
  batch_seconds: 50
