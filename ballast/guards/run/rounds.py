"""The guard of the round: whose work goes into an average. It sees only numbers, which all workers share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from ballast.guards.budget import Budget
from ballast.guards.run.detectors import spread_of
from ballast.guards.step.clipping import FIXED_CLIP

_MEMORY = 40  # contributions
_LARGEST_UPDATE, _LARGEST_GRADIENT = 4.0, 10.0  # times the usual size; single batches vary more than rounds
_REJECTIONS, _ROUNDS_PER_REFILL = 2, 10


@dataclass(frozen=True)
class Contribution:
    size: float  # the norm of the worker's update; NaN if its model is not finite
    loss: float | None  # None if it applied no step
    failures: int = 0  # the steps in a row that failed at the end of the round, with no data to blame


@dataclass
class RoundJudge:
    """Measures a worker against the best of its peers and against history, whichever is kinder.

    A majority is thus never needed, so two workers are enough.
    """

    sizes: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    rejections: float = 0.0

    def find_bad(self, work: Mapping[int, Contribution], unit: float, of_gradients: bool) -> dict[int, str]:
        """Returns the reasons, by rank. `unit` is the loss of a model that knows nothing."""
        bad = {}
        for rank, part in work.items():
            if not math.isfinite(part.size):
                bad[rank] = "its model is not finite"
            elif part.failures >= (1 if of_gradients else 2):
                bad[rank] = "its last steps all failed"
        rest = {rank: (p.size, p.loss) for rank, p in work.items() if rank not in bad and p.loss is not None}
        if not rest:
            return bad
        usual_size = max(min(size for size, _ in rest.values()), median(self.sizes or [0]))
        usual_loss = max(min(loss for _, loss in rest.values()), median(self.losses or [-math.inf]))
        margin = max(abs(usual_loss), 0.25 * unit, 5 * spread_of(self.losses or [0]))
        # Once most batches have next to no gradient, any hard one is many times the usual, and harmless.
        largest = (
            max(_LARGEST_GRADIENT * usual_size, FIXED_CLIP) if of_gradients else _LARGEST_UPDATE * usual_size
        )
        for rank, (size, loss) in rest.items():
            if size > largest and usual_size:
                bad[rank] = f"its update is {size / usual_size:.3g} times the usual size"
            elif loss > usual_loss + margin:
                bad[rank] = f"its loss is {loss:.3g}, where {usual_loss:.3g} is usual"
        return bad

    def accept(self, work: Mapping[int, Contribution]) -> None:
        for part in work.values():
            if part.loss is not None:
                self.sizes, self.losses = (
                    [*self.sizes, part.size][-_MEMORY:],
                    [*self.losses, part.loss][-_MEMORY:],
                )
        budget = self._budget()
        budget.refill()
        self.rejections = budget.spent

    def may_reject(self) -> bool:
        """If not, rounds go wrong too often for it to be chance."""
        budget = self._budget()
        is_allowed = budget.spend()
        self.rejections = budget.spent
        return is_allowed

    def _budget(self) -> Budget:
        return Budget(_REJECTIONS, _ROUNDS_PER_REFILL, self.rejections)


def is_worse(loss: float, before: float, unit: float) -> bool:
    """For two models on the same few utterances. The margin lets a sound round's noise through."""
    return math.isfinite(before) and not loss <= before + max(abs(before), 0.15 * unit)
