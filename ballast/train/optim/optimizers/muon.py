"""Muon (Jordan et al., 2024) for the hidden matrices, and AdamW for all other weights."""

import math
from typing import Any

import torch
from torch import Tensor

from ballast.config.schema import OptimConfig
from ballast.parallel.orthogonal import norms_of, orthogonalise, stackable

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
        # Each operation takes many weights, since a GPU would spend far longer on launches than on sums.
        for group in self.param_groups:
            hidden: list[Tensor] = []
            others: list[Tensor] = []
            for name, weight in zip(group["names"], group["params"], strict=True):
                if weight.grad is not None:
                    (hidden if _is_hidden_matrix(name, weight) else others).append(weight)
            if group["weight_decay"] and (hidden or others):
                torch._foreach_mul_(hidden + others, 1 - group["lr"] * group["weight_decay"])
            for places in stackable(hidden):
                self._move_orthogonally([hidden[at] for at in places], group["lr"])
            if others:
                self._move_as_adam(others, group["lr"])

    def _move_orthogonally(self, weights: list[Any], rate: float) -> None:
        """Updates N weights of one shape."""
        gradients = [weight.grad for weight in weights]
        momenta = _blend(self._averages(weights, "momentum"), gradients, self._momentum)
        ahead = torch.stack(gradients).lerp_(torch.stack(momenta), self._momentum)  # as in Nesterov's method
        is_tall = ahead.size(1) > ahead.shape[2:].numel()
        matrices = ahead.flatten(2).mT if is_tall else ahead.flatten(2)  # (N, rows, columns)
        matrices = matrices / norms_of(matrices).clamp_min(_TINY)
        gram = matrices @ matrices.mT
        bound = norms_of(gram).clamp_min(_TINY)  # on the largest squared singular value, and tighter than 1
        matrices = orthogonalise(matrices / bound.sqrt(), gram / bound, _STEPS)
        # Only tensors of the weights' own layout are added in one kernel.
        directions = (matrices.mT if is_tall else matrices).contiguous().view(ahead.shape)
        torch._foreach_add_(weights, directions.unbind(), alpha=-rate * _RMS * math.sqrt(matrices.size(2)))

    def _move_as_adam(self, weights: list[Any], rate: float) -> None:
        gradients, sizes = [weight.grad for weight in weights], []
        for state in (self.state[weight] for weight in weights):
            if not state:
                state["step"] = torch.zeros(())  # on the host
            steps = state["step"].add_(1).item()
            sizes.append(-rate * math.sqrt(1 - _BETA2**steps) / (1 - self._momentum**steps))
        means = _blend(self._averages(weights, "exp_avg"), gradients, self._momentum)
        squares = self._averages(weights, "exp_avg_sq")
        torch._foreach_mul_(squares, _BETA2)
        torch._foreach_addcmul_(squares, gradients, gradients, value=1 - _BETA2)
        roots = torch._foreach_sqrt(squares)
        torch._foreach_add_(roots, _EPSILON)
        torch._foreach_addcdiv_(weights, means, roots, sizes)

    def _averages(self, weights: list[Tensor], key: str) -> list[Tensor]:
        """Returns each weight's running average of that name, which starts at zero."""
        for weight in weights:
            if key not in self.state[weight]:
                self.state[weight][key] = torch.zeros_like(weight)
        return [self.state[weight][key] for weight in weights]


def _blend(averages: list[Tensor], gradients: list[Tensor], momentum: float) -> list[Tensor]:
    """Moves running averages towards the gradients, in place, and returns them."""
    torch._foreach_mul_(averages, momentum)
    torch._foreach_add_(averages, gradients, alpha=1 - momentum)
    return averages


def _is_hidden_matrix(name: str, weight: Tensor) -> bool:
    """The output layer is none, since its rows belong to tokens of very different frequencies."""
    return weight.ndim > 1 and min(weight.shape[:2]) >= _NARROWEST and not name.startswith("network.output.")
