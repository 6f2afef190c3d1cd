"""Optimizers, one in each file, which `optim.name` names.

Each derives from `torch.optim.Optimizer`, and is built as `Class(groups, config)` from torch's parameter
groups and the `optim` section. A group also lists the `names` of its parameters. All state must be tensors.
"""
