"""Makes one model of the workers' models, or one gradient of their gradients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ballast import compat
from ballast.parallel.team import Team
from ballast.tensors import flatten_floats, turned_non_finite

# Keller Jordan's Newton-Schulz iteration for the Muon optimizer, which brings singular values near 1.
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_TINY = 1e-20


class Averager:
    """Holds the shared model of the last round, and this worker's change to it.

    `method` is that of the configuration. Under "ddp" the weights never differ, so it holds only buffers.
    """

    def __init__(self, model: nn.Module, team: Team, method: str = "mean") -> None:
        self._model, self._team, self._method = model, team, method
        self._device = next(model.parameters()).device
        self.commit()

    @property
    def size_in_bytes(self) -> int:
        return self._shared.numel() * self._shared.element_size()

    def commit(self) -> None:
        """Takes the model as the shared one. All workers must hold the same."""
        self._shared = flatten_floats(self._tensors(), self._device)
        self._change = torch.zeros_like(self._shared)

    def collect(self) -> float:
        """Notes this worker's change. Returns its norm in the weights, or NaN if anything is not finite."""
        mine = flatten_floats(self._tensors(), self._device)
        # Averaging changes rather than values leaves a constant, such as a frozen weight, exactly as it is.
        self._change = (mine - self._shared).masked_fill_(~self._shared.isfinite(), 0)
        if turned_non_finite(self._shared, mine):
            return math.nan
        changes = self._of_weights(self._change)
        return math.hypot(*compat.norms(changes).tolist()) if changes else 0.0

    def load_own(self) -> None:
        _spread(self._shared + self._change, self._floats())

    def load_average(self, share: float) -> None:
        """`share` is this worker's weight. The shares add up to 1, or are all 0 to undo the round."""
        changes = self._of_weights(self._change)
        # The lengths of the changes ride along, so that a round takes one transfer.
        squares = [compat.norms(changes).square()] if self._method == "orthogonal" else []
        sent = torch.cat([self._change, *squares])
        total = self._team.total(sent.mul_(share) if share else sent.zero_())
        mean, mean_squares = total[: len(self._change)], total[len(self._change) :]
        if squares:
            for change, square in zip(self._of_weights(mean), mean_squares, strict=True):
                change.copy_(even_out(change, square.sqrt(), self._team.size))
        _spread(self._shared + mean, self._floats())
        if counters := [tensor.detach() for tensor in self._tensors() if not tensor.is_floating_point()]:
            flat = torch.cat([counter.reshape(-1).long() for counter in counters])
            _spread(self._team.maximum(flat), counters)

    def _tensors(self) -> list[Tensor]:
        # A state dict leaves out caches, which may differ in size between workers. Tied weights count once.
        unique = {id(tensor): tensor for tensor in self._model.state_dict(keep_vars=True).values()}
        return [t for t in unique.values() if not (self._method == "ddp" and isinstance(t, nn.Parameter))]

    def _floats(self) -> list[Tensor]:
        return [tensor for tensor in self._tensors() if tensor.is_floating_point()]

    def _of_weights(self, flat: Tensor) -> list[Tensor]:
        """Views of the parts of `flat` that belong to trained weights, in their shapes."""
        floats = self._floats()
        pieces = flat.split([tensor.numel() for tensor in floats]) if floats else ()
        return [p.view_as(tensor) for p, tensor in zip(pieces, floats, strict=True) if tensor.requires_grad]


def even_out(mean: Tensor, usual_length: Tensor, workers: int) -> Tensor:
    """The mean change of a tensor, as long as a worker's, and for a matrix equally long in all directions.

    Every worker moves along the few steep directions, so their mean is right there. In all the others each
    has learned something of its own, which a mean would divide by the number of workers.
    """
    # Changes that cancel out say nothing, so they get no more than independent ones would.
    length = torch.minimum(usual_length, mean.norm() * math.sqrt(workers))
    direction = _unit(mean)
    if mean.ndim > 1:
        matrix = direction.flatten(1)
        is_tall = matrix.size(0) > matrix.size(1)
        matrix, (first, third, fifth) = matrix.T if is_tall else matrix, _QUINTIC
        for _ in range(_ITERATIONS):
            gram = matrix @ matrix.T
            matrix = first * matrix + (third * gram + fifth * gram @ gram) @ matrix
        direction = _unit(matrix.T if is_tall else matrix).reshape(mean.shape)
    return direction * length


def average_gradients(weights: Sequence[Tensor], team: Team, share: float) -> int:
    """Returns the bytes that this worker put in."""
    mine = [
        weight.grad if share and weight.grad is not None else torch.zeros_like(weight) for weight in weights
    ]
    total = team.total(flatten_floats(mine, weights[0].device).mul_(share))
    for weight, piece in zip(weights, total.split([weight.numel() for weight in weights]), strict=True):
        weight.grad = piece.view_as(weight)
    return total.numel() * total.element_size()


def copy_from(rank: int, weights: Sequence[Tensor], team: Team) -> None:
    flat = flatten_floats(weights, weights[0].device)
    _spread(team.total(flat if team.rank == rank else flat.zero_()), weights)


def _unit(tensor: Tensor) -> Tensor:
    return tensor / tensor.norm().clamp_min(_TINY)


def _spread(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    pieces = flat.split([tensor.numel() for tensor in tensors]) if tensors else ()
    for tensor, piece in zip(tensors, pieces, strict=True):
        tensor.detach().copy_(piece.view_as(tensor))
