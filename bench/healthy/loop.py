"""A training loop as other people write it, to be run plainly or under `Guard`."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ballast.guards import GaveUp, Guard


def cross_entropy(output: Tensor, target: Tensor) -> Tensor:
    return nn.functional.cross_entropy(output, target, reduction="none")


def squared_error(output: Tensor, target: Tensor) -> Tensor:
    return (output - target).square().flatten(1).mean(dim=1)


def mlp(*sizes: int) -> nn.Sequential:
    """Returns linear layers of these sizes, with a ReLU between each two."""
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def classes(count: int = 4000, inputs: int = 16, outputs: int = 5) -> tuple[Tensor, Tensor]:
    """Returns inputs, and labels that a linear model can learn."""
    x = torch.randn(count, inputs)
    return x, (x @ torch.randn(inputs, outputs)).argmax(dim=1)


@dataclass(frozen=True)
class Loop:
    """A model, its optimizer and its data."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    data: tuple[Tensor, Tensor]
    loss: Callable[[Any, Tensor], Tensor] = cross_entropy  # of each item
    batch: int = 64
    steps: int = 1000
    schedule: Any = None
    pool: Callable[[int], range] | None = None  # the rows that a step draws from, if not all

    def train(self, seed: int, is_guarded: bool) -> tuple[float, list[str]]:
        """Returns the final loss on all the data, and the kinds of the guards' events."""
        guard = Guard(self.model, self.optimizer) if is_guarded else None
        draws, (x, y), kinds = torch.Generator().manual_seed(seed), self.data, list[str]()
        for step in range(self.steps):
            rows = self.pool(step) if self.pool else range(len(x))
            ids = torch.randint(rows.start, rows.stop, (self.batch,), generator=draws)
            if guard:
                try:
                    kinds += [
                        event.kind for event in guard.step(self._losses, (x[ids], y[ids]), ids=ids).events
                    ]
                except GaveUp:
                    kinds.append("give_up")
                    break
            else:
                self.optimizer.zero_grad(set_to_none=True)
                self._losses((x[ids], y[ids])).mean().backward()
                self.optimizer.step()
            if self.schedule:
                self.schedule.step()
        self.model.eval()
        return self._losses(self.data).mean().item(), kinds

    def _losses(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self.loss(self.model(batch[0]), batch[1])
