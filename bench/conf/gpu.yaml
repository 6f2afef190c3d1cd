# A Conformer of 20M parameters. bench/gpu.py stops long before these epochs are over.
model:
  class: conformer
  options: {dim: 256, layers: 13, heads: 4}
optim:
  name: muon  # as in the recipes for GPUs
  lr: 0.002
train:
  epochs: 100
  batch_seconds: 1000
