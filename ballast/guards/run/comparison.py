"""Compares two sets of weights by their losses on the same batches, so that the data cancels out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

BATCHES = 5  # that a comparison rests on


@dataclass(frozen=True)
class Comparison:
    """The losses of the present weights and of a restore point's, on the same batches."""

    now: float  # the means
    then: float
    usual_gap: float  # the median of the batches' differences, which no single item can sway
    largest_gap: float  # below zero if the model has gained on every batch

    @classmethod
    def of(cls, rows: Sequence[Sequence[float]], column: int) -> "Comparison | None":
        """Compares the first column of `rows` with another, or returns None if that has no finite loss."""
        pairs = [(row[0] if math.isfinite(row[0]) else math.inf, row[column]) for row in rows]
        usable = [(now, then) for now, then in pairs if math.isfinite(then)]
        if not usable:
            return None
        now, then = map(fmean, zip(*usable, strict=True))
        gaps = [now - then for now, then in usable]
        return cls(now, then, median(gaps), max(gaps))

    @property
    def gap(self) -> float:
        return self.now - self.then

    def is_worse(self, unit: float) -> bool:
        """Returns whether the model is clearly worse now. `unit` is the loss of an untrained model."""
        margin = max(0.25 * abs(self.then), 0.1 * unit)
        return self.gap > margin and self.usual_gap > margin / 2

    def is_ruined(self, unit: float) -> bool:
        """Returns whether the model is clearly worse, and has lost half of what it had learned."""
        return self.is_worse(unit) and self.gap > (unit - self.then) / 2

    @property
    def is_better(self) -> bool:
        return self.gap < -0.03 * abs(self.then) and self.usual_gap < 0

    @property
    def is_level(self) -> bool:
        """Whether the model is no worse now, within the noise."""
        return self.gap <= 0.05 * abs(self.then)

    def describe(self, step: int) -> str:
        """Returns the two losses in words, given the step of the restore point."""
        return f"on the same batches, the loss is {self.now:.3g} now and was {self.then:.3g} at step {step}"
