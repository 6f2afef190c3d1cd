"""Model averaging: each worker steps on its own, and then all take the mean of their changes."""

import torch
from torch import Tensor, nn

from ballast.parallel.team import Team
from ballast.tensors import flatten_floats, turned_non_finite


class Averager:
    """Averages parameters and buffers. All workers must hold the same model when it is made."""

    def __init__(self, model: nn.Module, team: Team) -> None:
        self._model = model
        self._team = team
        self._device = next(model.parameters()).device
        self.restart()

    def restart(self) -> None:
        """For when all workers have loaded the same model."""
        self._shared = flatten_floats(self._tensors(), self._device)

    def is_finite(self) -> bool:
        return not turned_non_finite(self._shared, flatten_floats(self._tensors(), self._device))

    def average(self, share: float) -> None:
        """`share` is this worker's weight. The shares add up to 1, or are all 0 to undo the round."""
        tensors = self._tensors()
        # Averaging changes rather than values leaves a constant, such as a frozen weight, exactly as it is.
        change = torch.zeros_like(self._shared)
        if share:
            mine = flatten_floats(tensors, self._device)
            change = torch.where(self._shared.isfinite(), mine - self._shared, change).mul_(share)
        self._shared += self._team.total(change)
        _spread(self._shared, [tensor for tensor in tensors if tensor.is_floating_point()])
        if counters := [tensor for tensor in tensors if not tensor.is_floating_point()]:
            _spread(
                self._team.maximum(torch.cat([counter.reshape(-1).long() for counter in counters])), counters
            )

    def _tensors(self) -> list[Tensor]:
        # A state dict leaves out caches, which may differ in size between workers. Tied weights count once.
        unique = {id(tensor): tensor for tensor in self._model.state_dict(keep_vars=True).values()}
        return [tensor.detach() for tensor in unique.values()]


def _spread(flat: Tensor, tensors: list[Tensor]) -> None:
    for tensor, piece in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(piece.view_as(tensor))
