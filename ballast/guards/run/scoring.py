"""Scores batches under several sets of weights, and leaves the model and the generators as they were."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ballast.guards.step.buffers import SavedBuffers
from ballast.system import memory


def losses_under(
    model: nn.Module, versions: Sequence[Mapping[str, Any]], score: Callable[[], list[float]]
) -> list[list[float]]:
    """Calls `score`, which gives a loss for each batch, under the present weights and under each version.

    Returns a row for each batch, or no row if memory ran out. Each call gets the same dropout.
    """
    model.zero_grad(set_to_none=True)  # which makes room for the copy of the present weights
    buffers, present = SavedBuffers(model), dict[str, Tensor]()
    gpus = list({weight.device for weight in model.parameters() if weight.is_cuda})
    columns = []
    try:
        for version in ({}, *versions):
            _put(version, model, present)
            with torch.random.fork_rng(gpus):
                columns.append(score())
            buffers.restore()
    except (RuntimeError, MemoryError) as error:
        if not memory.is_out_of_memory(error, is_likely=True):
            raise
        columns = []
    finally:
        _put(present, model, None)
        buffers.restore()
    return [list(row) for row in zip(*columns, strict=True)]


def mean_loss(losses: Sequence[float]) -> float:
    """Returns the mean of the finite losses, so that a bad item spoils no comparison; NaN if most are not."""
    finite = [loss for loss in losses if math.isfinite(loss)]
    return sum(finite) / len(finite) if 2 * len(finite) > len(losses) else math.nan


@torch.no_grad()
def _put(version: Mapping[str, Any], model: nn.Module, replaced: dict[str, Tensor] | None) -> None:
    """Copies a state dict into the model. Each weight that this changes first goes into `replaced`."""
    places, seen = model.state_dict(keep_vars=True), set()
    for name in version:
        place, tensor = places.get(name), version[name]
        if (
            not isinstance(place, Tensor)
            or is_lazy(place)
            or place.shape != tensor.shape
            or id(place) in seen
        ):
            continue
        seen.add(id(place))  # tied weights have several names
        tensor = tensor.to(place.device)
        if isinstance(place, nn.Parameter) and torch.equal(place, tensor):
            continue  # as a frozen weight is
        if replaced is not None and isinstance(place, nn.Parameter) and name not in replaced:
            replaced[name] = place.detach().to("cpu", copy=True)
        place.copy_(tensor)
