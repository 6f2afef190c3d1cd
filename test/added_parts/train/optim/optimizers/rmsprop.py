"""An optimizer."""

import torch


class RmsProp(torch.optim.Optimizer):
    def __init__(self, groups, config):
        super().__init__(groups, {"lr": config.lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                power = self.state[weight].setdefault("power", weight.grad.square())
                power.lerp_(weight.grad.square(), 0.05)
                weight.addcdiv_(weight.grad, power.sqrt() + 1e-8, value=-group["lr"])
