"""The optimizer, its learning rate over the run, and its state as named tensors."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ballast import compat
from ballast.config.schema import OptimConfig


def build_optimizer(model: nn.Module, config: OptimConfig) -> Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},  # biases and norms
    ]
    fused = compat.fused_if_possible(parameters)
    if config.name == "adamw":
        return torch.optim.AdamW(groups, lr=config.lr, betas=(config.momentum, 0.98), **fused)
    sgd = torch.optim.SGD(groups, lr=config.lr, momentum=config.momentum, **fused)
    if fused:
        sgd.register_step_pre_hook(_start_momentum)
    return sgd


def _start_momentum(sgd: Optimizer, *_: object) -> None:
    """Fused SGD fails if only some weights have momentum, as when a layer first joins in at a later step."""
    for group in sgd.param_groups:
        for weight in group["params"]:
            if "momentum_buffer" not in sgd.state[weight]:
                sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def learning_rate(config: OptimConfig, progress: float) -> float:
    """`progress` is the share of all training audio seen, so workers and batch size do not move the curve."""
    if progress < config.warmup_share:
        return config.lr * progress / config.warmup_share
    decayed = (progress - config.warmup_share) / (1 - config.warmup_share) if config.warmup_share < 1 else 0
    height = {"cosine": (1 + math.cos(math.pi * decayed)) / 2, "linear": 1 - decayed, "none": 1.0}[
        config.decay
    ]
    return config.lr * (config.final_lr_share + (1 - config.final_lr_share) * height)


def optimizer_tensors(optimizer: Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{index}.{key}": v for index in state for key, v in state[index].items() if v is not None}


def load_optimizer_tensors(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        index, key = name.split(".")
        state.setdefault(int(index), {})[key] = tensor.clone()
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
