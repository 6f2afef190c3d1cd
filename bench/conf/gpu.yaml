# A Conformer of 20M parameters. bench/gpu.py stops long before these epochs are over.
model:
  class: conformer
  options: {dim: 256, layers: 13, heads: 4}
train:
  epochs: 100
  batch_seconds: 1000
