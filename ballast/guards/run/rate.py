"""Lowers the scheduled learning rate after trouble, and lets it recover."""

from dataclasses import dataclass

from ballast.guards.run.alarms import Cause

_REWARM_STEPS = 50
_FIRST_HOLD, _LONG_HOLD = 50, 5000
_STEPS_PER_DOUBLING = 50
_FORGIVEN_AFTER = 300  # steps at the full rate


@dataclass
class RateControl:
    """A bound on the schedule's peak. A warm-up flattens out at the bound, and a decay keeps its shape."""

    peak: float = 0.0  # the highest rate that the schedule has asked for
    limit: float | None = None  # for good
    ceiling: float | None = None  # rises again from the age `held_until`
    held_until: int = 0
    recovered_at: int = 0
    strikes: int = 0  # cuts since the run last did well at the full rate
    rewarm_from: int | None = None
    lowest: float | None = None  # the lowest peak that has been tried

    def __post_init__(self) -> None:
        # Earlier formats lack `lowest`.
        self.lowest = min(filter(None, [self.lowest, self.limit, self.ceiling]), default=None)

    @property
    def is_cut(self) -> bool:
        return self.limit is not None or self.ceiling is not None

    def factor(self, rate: float, age: int) -> float:
        """Returns what to multiply the scheduled `rate` by, at this age."""
        peak = max(self.peak, rate)
        share = self.highest(age, peak) / peak if peak else 1.0
        if self.rewarm_from is not None:
            share *= min(1.0, (age - self.rewarm_from + 1) / _REWARM_STEPS)
        return share

    def highest(self, age: int, peak: float | None = None) -> float:
        """Returns the peak rate as it is bounded at this age."""
        bounds = (self.peak if peak is None else peak, self.limit, self._ceiling_at(age))
        return min(bound for bound in bounds if bound is not None)

    def observe(self, rate: float, age: int) -> bool:
        """Notes a step's scheduled rate, and returns whether the rate has just recovered from a cut."""
        self.peak = max(self.peak, rate)
        ceiling = self._ceiling_at(age)
        if ceiling is None and age > self.recovered_at + _FORGIVEN_AFTER:
            self.strikes = 0
        if ceiling is None or age < self.held_until or ceiling < min(self.peak, self.limit or self.peak):
            return False
        self.ceiling, self.recovered_at = None, age
        return True

    def cut(self, age: int, cause: Cause) -> None:
        """Halves the rate until the run is past `age`.

        Trouble that returns once the rate has risen again is evidence against the rate, and quadruples the
        wait. Trouble that returns while the rate is still held low is no such evidence.
        Slow trouble is no one-off, and may need as long to come back as it took to grow.
        A first climb quarters the rate: half of a rate that undid a run's progress still hampers it.
        """
        is_slow, was_held = cause.is_slow, self.ceiling is not None and age <= self.held_until
        self.ceiling = self.highest(age) / (4 if cause is Cause.CLIMB and not self.strikes else 2)
        self.lowest = min(self.ceiling, self.lowest or self.ceiling)
        if not was_held:
            self.strikes += 1 + is_slow
        hold = _FIRST_HOLD * 4 ** (self.strikes - 1)
        self.held_until = max(self.held_until, age + max(hold, min(2 * age, _LONG_HOLD) if is_slow else 0))

    def cut_for_good(self, highest_rate: float, rate: float, age: int) -> None:
        """Bounds the peak for the rest of the run.

        `highest_rate` is what the run can bear now, when the schedule asks for `rate`.
        """
        self.limit = min(self.highest(age) / 2, highest_rate * self.peak / rate if rate else highest_rate)
        self.ceiling, self.lowest = None, min(self.limit, self.lowest or self.limit)

    def lift_ceiling(self) -> None:
        """Undoes the cuts that were made for now."""
        self.ceiling, self.strikes, self.held_until = None, 0, 0

    def _ceiling_at(self, age: int) -> float | None:
        if self.ceiling is None:
            return None
        return self.ceiling * 2 ** (max(0, age - self.held_until) / _STEPS_PER_DOUBLING)
