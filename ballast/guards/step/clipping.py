"""Limits the size of a gradient and of an update."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ballast.system import devices

FIXED_CLIP = 5.0
_FEWEST_NORMS, _MOST_NORMS = 10, 100
_LARGEST_CHANGE = 0.5  # of a tensor's norm
_SMALLEST_RMS = 0.05  # weights count as at least this large, or those that start at zero could never move


class UpdateCap:
    """Shortens the change of any tensor that moves by more than half its size, as Kaldi's max-change does."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights = list(weights)
        self._floors = [_SMALLEST_RMS * math.sqrt(weight.numel()) for weight in weights]
        self._reverse_changes: list[Tensor] = []

    @torch.no_grad()
    def measure(self, update: Callable[[], object]) -> Tensor:
        """Makes the update, and returns the norm of each tensor's change, on the device."""
        self._reverse_changes = list(torch._foreach_mul(self._weights, 1.0))  # a copy, in few kernels
        update()
        torch._foreach_sub_(self._reverse_changes, self._weights)
        return devices.norms(self._reverse_changes)

    @torch.no_grad()
    def shorten(self, sizes: Sequence[float]) -> bool:
        """Shortens each change that is too long, given the norms from `measure`. Returns whether any was."""
        reverse_changes, self._reverse_changes, was_cut = self._reverse_changes, [], False
        for weight, reverse, size, floor in zip(
            self._weights, reverse_changes, sizes, self._floors, strict=True
        ):
            if _LARGEST_CHANGE * floor < size < math.inf:
                limit = _LARGEST_CHANGE * max(floor, devices.norms([weight + reverse]).item())
                if size > limit:
                    weight.add_(reverse).sub_(reverse, alpha=limit / size)
                    was_cut = True
        return was_cut

    def forget(self) -> None:
        """Frees the copy of the weights, after an update that was not made."""
        self._reverse_changes = []


@dataclass
class AdaptiveClip:
    """A gradient clip at twice the median of recent norms. A median is not moved by the spikes to catch."""

    norms: list[float] = field(default_factory=list)

    @property
    def limit(self) -> float:
        return 2.0 * statistics.median(self.norms) if len(self.norms) >= _FEWEST_NORMS else FIXED_CLIP

    def observe(self, norm: float) -> None:
        if norm > 0:  # a median of zero would clip every later gradient to nothing
            # A long burst may raise the limit only step by step, or it would swamp Adam's variances.
            self.norms.append(min(norm, 2 * self.limit) if len(self.norms) >= _FEWEST_NORMS else norm)
            del self.norms[:-_MOST_NORMS]
