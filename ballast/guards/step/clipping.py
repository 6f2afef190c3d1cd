"""How large a gradient and an update may be."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ballast.system import devices

FIXED_CLIP = 5.0
_LARGEST_CHANGE = 0.5  # of a tensor's norm
_SMALLEST_RMS = 0.05  # weights count as at least this large, or those that start at zero could never move


class UpdateCap:
    """Shortens the change of any tensor that moves by more than half its size, as Kaldi's max-change does."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights = list(weights)
        self._floors = [_SMALLEST_RMS * math.sqrt(weight.numel()) for weight in weights]
        self._ways_back: list[Tensor] = []

    @torch.no_grad()
    def measure(self, update: Callable[[], object]) -> Tensor:
        """Makes the update, and returns the norm of each tensor's change, on the device."""
        self._ways_back = list(torch._foreach_mul(self._weights, 1.0))  # a copy, in few kernels
        update()
        torch._foreach_sub_(self._ways_back, self._weights)
        return devices.norms(self._ways_back)

    @torch.no_grad()
    def cut(self, sizes: Sequence[float]) -> bool:
        """Takes what `measure` gave, and returns whether any change was too long."""
        ways_back, self._ways_back, was_cut = self._ways_back, [], False
        for weight, way_back, size, floor in zip(self._weights, ways_back, sizes, self._floors, strict=True):
            if _LARGEST_CHANGE * floor < size < math.inf:
                limit = _LARGEST_CHANGE * max(floor, devices.norms([weight + way_back]).item())
                if size > limit:
                    weight.add_(way_back).sub_(way_back, alpha=limit / size)
                    was_cut = True
        return was_cut

    def forget(self) -> None:
        """Frees the copy, after an update that was not made."""
        self._ways_back = []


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
