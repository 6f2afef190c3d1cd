"""How large a gradient and an update may be."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ballast import compat

FIXED_CLIP = 5.0
_LARGEST_CHANGE = 0.5  # of a tensor's norm
_SMALLEST_RMS = 0.05  # weights count as at least this large, or those that start at zero could never move


@torch.no_grad()
def cap_update(weights: Sequence[Tensor], before: Sequence[Tensor]) -> tuple[list[float], bool]:
    """Shortens the change of any tensor that moved by more than half its size, as Kaldi's max-change does.

    Returns the norms of the changes as the optimizer made them, and whether any was cut. Overwrites `before`.
    """
    ways_back = [old.sub_(weight) for weight, old in zip(weights, before, strict=True)]
    sizes, was_cut = compat.norms(ways_back).tolist(), False
    for weight, way_back, size in zip(weights, ways_back, sizes, strict=True):
        floor = _SMALLEST_RMS * math.sqrt(weight.numel())
        if _LARGEST_CHANGE * floor < size < math.inf:
            limit = _LARGEST_CHANGE * max(floor, compat.norms([weight + way_back]).item())
            if size > limit:
                weight.add_(way_back).sub_(way_back, alpha=limit / size)
                was_cut = True
    return sizes, was_cut


class AdaptiveClip:
    """Twice the median of recent gradient norms. A median is not moved by the spikes that it must catch."""

    _WINDOW = 100
    _ENOUGH = 10
    _FACTOR = 2.0

    def __init__(self) -> None:
        self._norms: deque[float] = deque(maxlen=self._WINDOW)

    @property
    def limit(self) -> float:
        return (
            self._FACTOR * statistics.median(self._norms) if len(self._norms) >= self._ENOUGH else FIXED_CLIP
        )

    def observe(self, norm: float) -> None:
        if norm > 0:  # a median of zero would clip every later gradient to nothing
            # A long burst may raise the limit only step by step, or it would swamp Adam's variances.
            self._norms.append(min(norm, 2 * self.limit) if len(self._norms) >= self._ENOUGH else norm)

    def state_dict(self) -> dict[str, Any]:
        return {"norms": list(self._norms)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._norms = deque(state["norms"], maxlen=self._WINDOW)
