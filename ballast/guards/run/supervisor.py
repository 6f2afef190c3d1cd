"""Decides when to take a restore point, when to go back to which, and when to give up.

It sees only numbers, so workers that share them all take the same decisions. Its caller stores the weights.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ballast.guards.budget import Budget
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.detectors import (
    YOUNG,
    Drift,
    Failures,
    History,
    StepStats,
    blame_rising_rate,
    find_large_updates,
    find_spike,
)
from ballast.guards.run.rate import RateControl
from ballast.guards.step.tracing import Origin

_ROLLBACKS = Budget(size=8, steps_per_refill=200)
_PATIENCE = 5  # failed steps in a row
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 50, 2000


class RestorePoint(NamedTuple):
    """When a restore point was taken."""

    step: int
    age: int


@dataclass
class Attempts:
    """What has been tried since the run last got past its trouble."""

    repeats: int = 0  # rollbacks
    trouble_age: int = -1
    returned_to: int = 0  # an age
    updates_since: int = 0
    furthest: int = 0  # the greatest age reached; only steps beyond it refill the budget

    @property
    def failed_at_once(self) -> bool:
        """Whether no update has been made since the last rollback."""
        return bool(self.repeats) and not self.updates_since


@dataclass
class Supervisor:
    """The detectors of a run, its list of restore points, and the bound on its learning rate."""

    history: History = field(default_factory=History)
    failures: Failures = field(default_factory=Failures)
    drift: Drift = field(default_factory=Drift)
    last_rate: float = 0.0  # as scheduled
    rate: RateControl = field(default_factory=RateControl)
    budget_spent: float = 0.0
    attempts: Attempts = field(default_factory=Attempts)
    restore_points: list[RestorePoint] = field(default_factory=list)  # oldest first

    @property
    def age(self) -> int:
        return self.history.age

    def rate_factor(self, rate: float, steps_ahead: int = 0) -> float:
        """Returns what to multiply the scheduled `rate` by."""
        return self.rate.factor(rate, self.age + steps_ahead)

    def observe(self, stats: StepStats, on_recovery: Callable[[str], None]) -> Alarm | None:
        """Shows a step to all detectors. `on_recovery` gets a message when the rate is back to full."""
        history, attempts = self.history, self.attempts
        applied_rate = stats.rate * self.rate_factor(stats.rate)
        if stats.rate > 1.5 * self.last_rate > 0 and self.drift.best is not None:
            self.drift.best = None  # a schedule that starts again raises the loss on purpose
        self.last_rate = stats.rate
        history.age += 1
        if self.rate.observe(stats.rate, self.age):
            peak = self.rate.highest(self.age)
            on_recovery(f"the trouble has not come back, so the peak rate is {peak:.2g} again")
        alarm = self.failures.observe(stats, self.age, _PATIENCE * (1 + attempts.repeats))
        if alarm or not stats.applied:
            return alarm
        attempts.updates_since += 1
        if self.age > attempts.furthest:
            attempts.furthest = self.age
            self.budget_spent = _ROLLBACKS.refilled(self.budget_spent)
        if self.age > attempts.trouble_age + 2 * self._interval():
            attempts.repeats = 0
        history.add(stats, applied_rate)
        return find_large_updates(history) or find_spike(history) or self.drift.observe(history)

    def restore_point_is_due(self) -> bool:
        if not self.restore_points:
            return True
        return self.age >= self.restore_points[-1].age + self._interval() and not self.failures.streak

    def add_restore_point(self, step: int, checked_at: int | None = None) -> None:
        """Lists a new restore point, and drops those that no alarm could ask for.

        `checked_at` is the onset that the caller's own alarms would have.
        """
        points = [*self.restore_points, RestorePoint(step, self.age)]
        wanted = {points[0], *points[-2:], *_up_to(points, self.drift.onset)[-2:]}
        if checked_at is not None:
            wanted |= set(_up_to(points, checked_at)[-1:])
        self.restore_points = [point for point in points if point in wanted]

    def kept_steps(self) -> set[int]:
        """Returns the steps of all the restore points that the run may still need."""
        return {point.step for point in self.restore_points}

    def damage_alarm(self, damage: Origin) -> Alarm:
        """Returns the alarm for damaged weights, which were sound at the last restore point."""
        return Alarm(Cause.BROKEN, damage.what, self.restore_points[-1].age, damage.module)

    def choices(self, alarm: Alarm) -> list[int]:
        """Returns the steps of the restore points to go back to, best first."""
        points = self.restore_points
        candidates = _up_to(points, self._with_rate_blamed(alarm).onset) or points[:1]
        if self.attempts.repeats and self.attempts.updates_since:
            # The last choice may have held the seed of the trouble. A long run never starts again for that.
            earlier = [point for point in candidates if point.age < self.attempts.returned_to]
            if len(earlier) > 1 or (earlier and self.age <= YOUNG):
                candidates = earlier
        return [point.step for point in reversed(candidates)]

    def may_roll_back(self) -> bool:
        return _ROLLBACKS.allows(self.budget_spent)

    def lower_rate(self, alarm: Alarm) -> str:
        """Lowers the learning rate as `alarm` calls for, and says what it did. Call it before `rewind`."""
        if (highest_rate := self._with_rate_blamed(alarm).highest_rate) is not None:
            self.rate.cut_for_good(highest_rate, self.last_rate, self.age)
            outcome = f"lowered the peak rate to {self.rate.highest(self.age):.2g} for good"
            if alarm.highest_rate is None:
                outcome += ", as it was still rising and the updates were already too long"
            return outcome
        if self.attempts.failed_at_once:
            return "kept the rate, which cannot be the cause, as no update was made"
        self.rate.cut(self.age, alarm.cause)
        return f"lowered the peak rate to {self.rate.highest(self.age):.2g} for now"

    def rewind(self, then: "Supervisor") -> None:
        """Winds the detectors back, counts the rollback, and starts a short warm-up.

        The rate keeps its cuts.
        """
        attempts, age = self.attempts, self.age
        # Copies, since a run may return to one restore point several times.
        self.history, self.failures, self.drift = copy.deepcopy((then.history, then.failures, then.drift))
        self.last_rate = then.last_rate
        self.budget_spent += 1
        self.rate.rewarm_from = attempts.returned_to = self.age
        attempts.trouble_age = max(age, attempts.trouble_age) if attempts.repeats else age
        attempts.repeats, attempts.updates_since = attempts.repeats + 1, 0
        self.restore_points = _up_to(self.restore_points, self.age)

    def forget_trend(self) -> None:
        """Starts the detectors and the restore points afresh."""
        self.history, self.drift = History(age=self.age), Drift(calm_until=self.age)
        self.restore_points = []

    def _with_rate_blamed(self, alarm: Alarm) -> Alarm:
        return alarm if self.attempts.failed_at_once else blame_rising_rate(alarm, self.history)

    def _interval(self) -> int:
        """Returns the steps between restore points, so that a rollback costs a small share of the run."""
        return min(_LONGEST_INTERVAL, max(_SHORTEST_INTERVAL, self.age // 20))


def _up_to(points: list[RestorePoint], age: int) -> list[RestorePoint]:
    return [point for point in points if point.age <= age]
