"""SGD with momentum."""

from typing import Any

import torch

from ballast.config.schema import OptimConfig
from ballast.system import compat


class Sgd(torch.optim.SGD):
    """torch's SGD, fused where torch can."""

    def __init__(self, groups: list[dict[str, Any]], config: OptimConfig) -> None:
        fused = compat.fused_if_possible(groups)
        super().__init__(groups, config.lr, momentum=config.momentum, **fused)
        if fused:
            self.register_step_pre_hook(_start_momentum)


def _start_momentum(sgd: torch.optim.Optimizer, *_: object) -> None:
    """Gives every weight a momentum. Fused SGD fails if only some have one, as when a layer joins in late."""
    for group in sgd.param_groups:
        for weight in group["params"]:
            if "momentum_buffer" not in sgd.state[weight]:
                sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
