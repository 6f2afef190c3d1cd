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
LARGEST_ALLOWANCE = 100.0
_FEW_WEIGHTS = 100_000
_ALIKE, _FAR_BELOW = 1.5, 0.2
_LARGEST_CHANGE = 0.5  # of a tensor's norm
# A tensor counts as at least this large, or one that starts at zero could never move, and a short one hardly.
_SMALLEST_RMS, _SMALLEST_NORM = 0.05, 1.0


@dataclass(frozen=True)
class Measurement:
    """The last update that was measured, which says whether the next needs to be.

    To measure an update takes a copy of the weights, which costs a small speech model 2% of its time.
    """

    size: float = 0.0  # as `Step.update_size`
    fullness: float = 1.0  # the largest share of its cap that any tensor took
    rate: float = 0.0
    grad_norm: float = 0.0

    def vouches_for(self, rate: float, grad_norm: float) -> bool:
        """Returns whether an update at this rate and with this gradient will stay far below the cap."""
        is_alike = rate <= _ALIKE * self.rate and grad_norm <= _ALIKE * self.grad_norm
        return is_alike and self.fullness <= _FAR_BELOW


class UpdateCap:
    """Shortens the change of any tensor that moves by more than half its size, as Kaldi's max-change does."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._weights = list(weights)
        self._floors = [max(_SMALLEST_NORM, _SMALLEST_RMS * math.sqrt(weight.numel())) for weight in weights]
        self.is_cheap = sum(weight.numel() for weight in weights) < _FEW_WEIGHTS
        self._reverse_changes: dict[int, Tensor] = {}  # by the weight's place

    @torch.no_grad()
    def measure(self, update: Callable[[], object]) -> Tensor:
        """Makes the update, and returns the norm of each tensor's change, on the device."""
        # An optimizer passes over a weight without a gradient, such as a frozen one, so that needs no copy.
        places = [place for place, weight in enumerate(self._weights) if weight.grad is not None] or [0]
        moving = [self._weights[place] for place in places]
        reverse_changes = torch._foreach_mul(moving, 1.0)  # a copy, in few kernels
        update()
        torch._foreach_sub_(reverse_changes, moving)
        self._reverse_changes = dict(zip(places, reverse_changes, strict=True))
        nothing = moving[0].new_zeros(1)
        return devices.norms([self._reverse_changes.get(n, nothing) for n in range(len(self._weights))])

    @torch.no_grad()
    def shorten(self, sizes: Sequence[float]) -> bool:
        """Shortens each change that is too long, given the norms from `measure`. Returns whether any was."""
        reverse_changes, self._reverse_changes, was_cut = self._reverse_changes, {}, False
        for place, reverse in reverse_changes.items():
            weight, size = self._weights[place], sizes[place]
            floor = self._floors[place]
            if _LARGEST_CHANGE * floor < size < math.inf:
                limit = _LARGEST_CHANGE * max(floor, devices.norms([weight + reverse]).item())
                if size > limit:
                    weight.add_(reverse).sub_(reverse, alpha=limit / size)
                    was_cut = True
        return was_cut

    def fullness(self, sizes: Sequence[float]) -> float:
        """Returns the largest share of its cap that a change can have taken, given `measure`'s norms."""
        return max(size / floor for size, floor in zip(sizes, self._floors, strict=True)) / _LARGEST_CHANGE

    def forget(self) -> None:
        """Frees the copy of the weights, after an update that was not made."""
        self._reverse_changes = {}


@dataclass
class AdaptiveClip:
    """A gradient clip that lets through what the run is used to, and what the loss accounts for.

    Its usual limit is twice the largest of the recent norms. A rare or heavily weighted item has a large
    gradient because it has a large loss, and must not be muted, so the limit grows with the step's loss. An
    exploding gradient comes without such a loss.
    """

    norms: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # their magnitudes

    @property
    def usual_limit(self) -> float:
        if len(self.norms) < _FEWEST_NORMS:
            return max(FIXED_CLIP, 10 * max(self.norms, default=0))
        return 2.0 * max(self.norms)

    @property
    def usual_loss(self) -> float:
        """The median magnitude of the recent losses, or infinity if that gives no scale."""
        return statistics.median(self.losses or [0]) or math.inf

    def limit(self, loss: float) -> float:
        """Returns the largest gradient norm for a step with this loss."""
        return self.usual_limit * self._allowance(loss)

    def observe(self, norm: float, loss: float) -> None:
        if not norm > 0:  # a limit of zero would clip every later gradient to nothing
            return
        if self.norms and norm > self.limit(loss):
            # A burst may raise the limit only step by step, or it would swamp Adam's variances.
            norm = min(norm, 2 * sorted(self.norms)[(9 * len(self.norms) - 1) // 10])
        elif norm > self.usual_limit:
            norm /= self._allowance(loss)
        self.norms = [*self.norms, norm][-_MOST_NORMS:]
        if math.isfinite(loss):
            self.losses = [*self.losses, abs(loss)][-_MOST_NORMS:]

    def _allowance(self, loss: float) -> float:
        ratio = abs(loss) / self.usual_loss
        return min(ratio, LARGEST_ALLOWANCE) if ratio > 1 else 1.0
