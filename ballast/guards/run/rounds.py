"""Decides whose work goes into an average. It sees only numbers, which all workers share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from ballast.guards.budget import Budget
from ballast.guards.run.detectors import spread_of
from ballast.guards.step.clipping import FIXED_CLIP

_MEMORY = 40  # contributions
_REJECTIONS = Budget(size=2, steps_per_refill=10)


@dataclass(frozen=True)
class Limits:
    """When a worker's contribution counts as bad."""

    failures: int  # failed steps in a row
    times_usual: float  # its size
    harmless_size: float = 0.0


OF_UPDATES = Limits(failures=2, times_usual=4.0)
# Single batches vary more than rounds. Once most have next to no gradient, any hard one is many times the
# usual size, and harmless.
OF_GRADIENTS = Limits(failures=1, times_usual=10.0, harmless_size=FIXED_CLIP)


@dataclass(frozen=True)
class Contribution:
    """What one worker brings to the end of a round."""

    size: float  # the norm of the worker's update; NaN if its model is not finite
    loss: float | None  # None if it applied no step
    failures: int = 0  # the steps in a row that failed at the end of the round, with no data to blame


@dataclass
class RoundJudge:
    """Finds the bad workers of a round.

    It measures each against the best of its peers and against recent rounds, whichever is kinder. A majority
    is thus never needed, so two workers are enough.
    """

    sizes: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    rejections: float = 0.0

    def find_bad(self, work: Mapping[int, Contribution], unit: float, limits: Limits) -> dict[int, str]:
        """Returns why each bad worker is bad, by rank. `unit` is the loss of a model that knows nothing."""
        bad = {}
        for rank, part in work.items():
            if not math.isfinite(part.size):
                bad[rank] = "its model is not finite"
            elif part.failures >= limits.failures:
                bad[rank] = "its last steps all failed"
        rest = {rank: (p.size, p.loss) for rank, p in work.items() if rank not in bad and p.loss is not None}
        if not rest:
            return bad
        usual_size = max(min(size for size, _ in rest.values()), median(self.sizes or [0]))
        usual_loss = max(min(loss for _, loss in rest.values()), median(self.losses or [-math.inf]))
        margin = max(abs(usual_loss), 0.25 * unit, 5 * spread_of(self.losses or [0]))
        largest = max(limits.times_usual * usual_size, limits.harmless_size)
        for rank, (size, loss) in rest.items():
            if size > largest and usual_size:
                bad[rank] = f"its update is {size / usual_size:.3g} times the usual size"
            elif loss > usual_loss + margin:
                bad[rank] = f"its loss is {loss:.3g}, where {usual_loss:.3g} is usual"
        return bad

    def accept(self, work: Mapping[int, Contribution]) -> None:
        """Remembers the contributions of a round that was accepted."""
        for part in work.values():
            if part.loss is not None:
                self.sizes, self.losses = (
                    [*self.sizes, part.size][-_MEMORY:],
                    [*self.losses, part.loss][-_MEMORY:],
                )
        self.rejections = _REJECTIONS.refilled(self.rejections)

    def count_rejection(self) -> bool:
        """Counts a rejected round. Returns False if rounds go wrong too often for it to be chance."""
        if not _REJECTIONS.allows(self.rejections):
            return False
        self.rejections += 1
        return True

    def rewind(self, then: "RoundJudge") -> None:
        """Takes the usual sizes and losses of `then`, with a full budget of rejections."""
        self.sizes, self.losses, self.rejections = list(then.sizes), list(then.losses), 0.0


def is_worse(loss: float, before: float, unit: float) -> bool:
    """Returns whether a model's loss is clearly above another's on the same few utterances.

    The margin lets the noise of a sound round through.
    """
    return math.isfinite(before) and not loss <= before + max(abs(before), 0.15 * unit)
