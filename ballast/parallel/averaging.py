"""Averages the workers' models, or their gradients."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ballast.parallel.group import WorkerGroup
from ballast.parallel.orthogonal import norms_of, orthogonalise, stackable
from ballast.storage.tensors import flatten_floats, turned_non_finite
from ballast.system import compat, devices, memory

# Keller Jordan's Newton-Schulz iteration for the Muon optimizer, which brings singular values near 1.
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_TINY = 1e-20
_LARGE_MODEL = 1 << 24  # numbers
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their size


class Averager:
    """Holds the shared model of the last round, and this worker's change to it.

    With `evens_out`, the mean change goes through `even_out`. With `only_buffers`, weights are left alone.

    Frozen weights are neither held nor sent. One that changes on any worker joins the others in that round,
    with its value in `frozen`, which may be on disk, as the shared one.
    """

    def __init__(
        self,
        model: nn.Module,
        group: WorkerGroup,
        *,
        evens_out: bool = False,
        only_buffers: bool = False,
        frozen: Mapping[str, Tensor] | None = None,
    ) -> None:
        self._model, self._group, self._evens_out, self._only_buffers = model, group, evens_out, only_buffers
        self._device, self._frozen = next(model.parameters()).device, frozen or {}
        self._shared = self._change = torch.zeros(0)
        self.restart(self._frozen.keys())

    @property
    def size_in_bytes(self) -> int:
        return self._shared.numel() * self._shared.element_size()

    def restart(self, unchanged: Collection[str]) -> None:
        """Commits a model that has been loaded, in which the weights `unchanged` are as in `frozen`."""
        state = self._model.state_dict()
        self._still = {name: _fingerprint(state[name]) for name in sorted(unchanged)}
        self.commit()

    def commit(self) -> None:
        """Takes the current model as the shared one. All workers must hold the same model."""
        self.release()
        self._find_tensors()
        self._shared = flatten_floats(self._floats, self._device)

    def release(self) -> None:
        """Frees its copies of the model, until the next `commit`."""
        self._shared = self._change = torch.zeros(0)

    def collect(self) -> float:
        """Notes this worker's change. Returns its norm in the weights, or NaN if anything is not finite.

        All workers must call it.
        """
        if self._device.type == "cpu" and len(self._shared) > _LARGE_MODEL:
            memory.return_freed_memory()  # that of the step, which is in pieces too small for a whole model
        self._admit_changed()
        self._find_tensors()
        # Averaging changes rather than values leaves a constant exactly as it is.
        self._change = flatten_floats(self._floats, self._device).sub_(self._shared)
        if not self._change.sum().isfinite():  # one sum spares a sound round the check of each value
            is_broken = False
            parts = (_pieces(self._shared, self._floats), _pieces(self._change, self._floats), self._floats)
            for shared, change, mine in zip(*parts, strict=True):
                change.masked_fill_(~shared.isfinite(), 0)
                is_broken |= bool(turned_non_finite(shared, mine.detach()))
            if is_broken:
                return math.nan
        changes = self._of_weights(self._change)
        return math.hypot(*devices.norms(changes).tolist()) if changes else 0.0

    def load_own(self) -> None:
        """Puts this worker's own model back, as `collect` found it."""
        _spread(self._shared + self._change, self._floats)

    @contextmanager
    def shared_loaded(self) -> Iterator[None]:
        """Puts the shared model of the last round in the place of the present one, for a while."""
        present = flatten_floats(self._floats, self._device)
        _spread(self._shared, self._floats)
        yield
        _spread(present, self._floats)

    def load_average(self, share: float) -> None:
        """Loads the shared model plus the weighted mean of the workers' changes. All must call it.

        `share` is this worker's weight. The shares add up to 1, or are all 0 to undo the round. Integer
        buffers take their maximum over the workers.
        """
        changes = self._of_weights(self._change)
        # The squared norms are sent with the changes, so that a round takes one transfer.
        squares = [devices.norms(changes).square()] if self._evens_out else []
        sent = torch.cat([self._change, *squares])
        total = self._group.total(sent.mul_(share) if share else sent.zero_())
        mean, mean_squares = total[: len(self._change)], total[len(self._change) :]
        if squares:
            self._even_out(self._of_weights(mean), mean_squares.sqrt().unbind())
        _spread(mean.add_(self._shared), self._floats)
        if self._counters:
            flat = torch.cat([counter.reshape(-1).long() for counter in self._counters])
            _spread(self._group.maximum(flat), self._counters)

    def _even_out(self, changes: Sequence[Tensor], lengths: Sequence[Tensor]) -> None:
        """Applies `even_out` to each mean change, in place."""
        for places in stackable(changes):
            means, usual = [changes[at] for at in places], torch.stack([lengths[at] for at in places])
            compat.copy_each(means, even_out(torch.stack(means), usual, self._group.size).unbind())

    def _admit_changed(self) -> None:
        """Adds the frozen weights that have changed on any worker to the shared model."""
        if not self._still:
            return
        state = self._model.state_dict(keep_vars=True)
        flags = torch.stack([_fingerprint(state[name]) != known for name, known in self._still.items()])
        anywhere = self._group.maximum(flags.long()).tolist()
        if changed := [name for name, flag in zip(self._still, anywhere, strict=True) if flag]:
            shared = dict(zip(self._float_names, _pieces(self._shared, self._floats), strict=True))
            for name in changed:
                shared[name] = self._frozen[name].to(self._device)
                del self._still[name]
            self._find_tensors()
            self._shared = flatten_floats([shared[name] for name in self._float_names], self._device)

    def _find_tensors(self) -> None:
        """Lists the tensors to average, and the integer ones.

        It runs anew for each round, since a module may put another tensor in a buffer's place.
        """
        # A state dict leaves out caches, which may differ in size between workers. Tied weights count once.
        state = self._model.state_dict(keep_vars=True)
        shared = {
            name: state[name]
            for name in {id(tensor): name for name, tensor in state.items()}.values()
            if name not in self._still and not (self._only_buffers and isinstance(state[name], nn.Parameter))
        }
        self._float_names = [name for name, tensor in shared.items() if tensor.is_floating_point()]
        self._floats = [shared[name] for name in self._float_names]
        self._counters = [tensor for tensor in shared.values() if not tensor.is_floating_point()]

    def _of_weights(self, flat: Tensor) -> list[Tensor]:
        """Returns views of the parts of `flat` that belong to trained weights, in their shapes."""
        pieces = _pieces(flat, self._floats)
        return [piece for piece, tensor in zip(pieces, self._floats, strict=True) if tensor.requires_grad]


def even_out(means: Tensor, usual_lengths: Tensor, workers: int) -> Tensor:
    """Rescales N mean changes (N, ...) to the norm of a worker's change, and orthogonalises the matrices.

    `usual_lengths` (N,) are the root mean squares of the workers' norms. An orthogonalised matrix is about
    equally long in all directions.

    Every worker moves along the few steep directions, so their mean is right there. In all the others each
    has learned something of its own, which a mean would divide by the number of workers.
    """
    matrices = means.reshape(len(means), means.size(1) if means.ndim > 1 else 1, -1)
    # Changes that cancel out carry no signal, so a mean is scaled up only as far as independent ones need.
    lengths = torch.minimum(usual_lengths[:, None, None], norms_of(matrices) * math.sqrt(workers))
    directions = _unit(matrices)
    if means.ndim > 2:
        is_tall = matrices.size(1) > matrices.size(2)
        directions = _unit(_orthogonalise(directions.mT).mT if is_tall else _orthogonalise(directions))
    return (directions * lengths).reshape(means.shape)


def _orthogonalise(matrices: Tensor) -> Tensor:
    return orthogonalise(matrices, matrices @ matrices.mT, [_QUINTIC] * _ITERATIONS)


def average_gradients(weights: Sequence[Tensor], group: WorkerGroup, share: float) -> int:
    """Replaces each weight's gradient by the workers' weighted mean, and returns the bytes that were sent.

    `share` is this worker's weight in the mean.
    """
    mine = [
        weight.grad if share and weight.grad is not None else torch.zeros_like(weight) for weight in weights
    ]
    total = group.total(flatten_floats(mine, weights[0].device).mul_(share))
    for weight, piece in zip(weights, _pieces(total, weights), strict=True):
        weight.grad = piece
    return total.numel() * total.element_size()


def copy_from(rank: int, weights: Sequence[Tensor], group: WorkerGroup) -> None:
    """Overwrites every worker's `weights` with those of worker `rank`."""
    flat = flatten_floats(weights, weights[0].device)
    _spread(group.total(flat if group.rank == rank else flat.zero_()), weights)


def _fingerprint(tensor: Tensor) -> Tensor:
    """Returns the sum of a tensor's numbers read as integers, which even a change of one bit alters."""
    return tensor.detach().view(_INTEGERS[tensor.element_size()]).sum()


def _unit(matrices: Tensor) -> Tensor:
    return matrices / norms_of(matrices).clamp_min(_TINY)


def _pieces(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in tensors]) if tensors else ()
    return [piece.view_as(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]


def _spread(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    """Copies the consecutive parts of `flat` into `tensors`."""
    compat.copy_each(tensors, _pieces(flat, tensors))
