"""Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for all other weights."""

import math
from typing import Any

import torch
from torch import Tensor

from ballast.config.schema import OptimConfig
from ballast.parallel.orthogonal import orthogonalise

# Three steps lift singular values from 0.02 to about 1. The usual five would cost a CPU a third of its time.
_STEPS = [(4.6, -9.6, 5.6), (3.6, -4.9, 1.9), (2.6, -2.5, 0.8)]
_RMS = 0.2  # of an update at a rate of 1. It is about AdamW's, so that one rate suits both (Liu et al., 2025)
_NARROWEST = 8  # inputs and outputs of a matrix; a depthwise or first convolution has a single input
_BETA2, _EPSILON, _TINY = 0.98, 1e-8, 1e-30


class Muon(torch.optim.Optimizer):
    """Moves each hidden matrix equally far in all the directions of its momentum."""

    def __init__(self, groups: list[dict[str, Any]], config: OptimConfig) -> None:
        super().__init__(groups, {"lr": config.lr})
        self._momentum = config.momentum

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for name, weight in zip(group["names"], group["params"], strict=True):
                if weight.grad is not None:
                    change = self._orthogonal if _is_hidden_matrix(name, weight) else self._adam
                    direction, scale = change(weight.grad, self.state[weight])
                    if group["weight_decay"]:
                        weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(direction, alpha=-group["lr"] * scale)

    def _orthogonal(self, gradient: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, float]:
        if not state:
            state["momentum"] = torch.zeros_like(gradient)
        momentum = state["momentum"].lerp_(gradient, 1 - self._momentum)
        matrix = gradient.lerp(momentum, self._momentum).reshape(
            1, len(gradient), -1
        )  # Nesterov's look ahead
        is_tall = matrix.size(1) > matrix.size(2)
        matrix = matrix.mT if is_tall else matrix
        matrix = matrix / matrix.norm().clamp_min(_TINY)
        gram = matrix @ matrix.mT
        bound = gram.norm().clamp_min(_TINY)  # on the largest squared singular value, and tighter than 1
        matrix = orthogonalise(matrix / bound.sqrt(), gram / bound, _STEPS)
        return (matrix.mT if is_tall else matrix).reshape(gradient.shape), _RMS * math.sqrt(matrix.size(2))

    def _adam(self, gradient: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, float]:
        if not state:
            state["step"] = torch.zeros(())  # on the host
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        steps = state["step"].add_(1).item()
        mean = state["exp_avg"].lerp_(gradient, 1 - self._momentum)
        square = state["exp_avg_sq"].mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
        return mean / square.sqrt().add_(_EPSILON), math.sqrt(1 - _BETA2**steps) / (1 - self._momentum**steps)


def _is_hidden_matrix(name: str, weight: Tensor) -> bool:
    """The output layer is none, since its rows belong to tokens of very different frequencies."""
    return weight.ndim > 1 and min(weight.shape[:2]) >= _NARROWEST and not name.startswith("network.output.")
