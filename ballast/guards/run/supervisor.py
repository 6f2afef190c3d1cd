"""Decides what to suspect, when to take a restore point, which to go back to, and how to lower the rate.

It sees only numbers, so workers that share them all take the same decisions. `engine.py` acts on them.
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
    blame_rate,
    find_large_updates,
    find_spike,
)
from ballast.guards.run.doubts import Doubts
from ballast.guards.run.rate import RateControl
from ballast.guards.step.tracing import Origin

_ROLLBACKS = Budget(size=8, steps_per_refill=200)
_PATIENCE = 5  # failed steps in a row
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 50, 2000


class RestorePoint(NamedTuple):
    """When a restore point was taken."""

    step: int
    age: int
    rate: float = 0.0  # as scheduled then


@dataclass(frozen=True)
class Trial:
    """A rollback that has yet to show that it helps."""

    abandoned: RestorePoint  # where the run stood before it
    cause: Cause
    update_size: float  # the largest of the abandoned course's last steps


@dataclass
class Attempts:
    """What has been tried since the run last got past its trouble."""

    repeats: int = 0  # rollbacks
    trouble_age: int = -1
    returned_to: int = 0  # an age
    updates_since: int = 0
    furthest: int = 0  # the greatest age reached; only steps beyond it refill the budget
    was_finite: bool = True  # whether all that trouble left a model that could go on training
    best_point: RestorePoint | None = None  # the latest that the run has returned to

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
    doubts: Doubts = field(default_factory=Doubts)
    trial: Trial | None = None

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
        if self.age > attempts.trouble_age + 2 * self.interval and not self.doubts.setback:
            attempts.repeats, attempts.was_finite, attempts.best_point = 0, True, None
        history.add(stats, applied_rate)
        alarms = [
            find_spike(history),
            self.drift.observe(history),
            None if self.trial else find_large_updates(history, self.doubts.tolerated_update(self.age)),
        ]
        return next((alarm for alarm in alarms if alarm and self.doubts.heeds(alarm.cause, self.age)), None)

    def restore_point_is_due(self) -> bool:
        if not self.restore_points:
            return True
        is_in_trouble = self.failures.streak or self.doubts.setback
        return self.age >= self.restore_points[-1].age + self.interval and not is_in_trouble

    def start_trial(self, step: int, cause: Cause) -> None:
        """Notes the course that a rollback is about to abandon. Its caller stores it as a restore point."""
        self.trial = Trial(
            RestorePoint(step, self.age, self.last_rate), cause, max(self.history.changes, default=0.0)
        )

    def add_restore_point(self, step: int, checked_at: int | None = None) -> None:
        """Lists a new restore point, and drops those that no alarm could ask for.

        `checked_at` is the onset that the caller's own alarms would have.
        """
        points = [*self.restore_points, RestorePoint(step, self.age, self.last_rate)]
        wanted = {points[0], *points[-2:], *_up_to(points, self.drift.onset)[-2:]}
        for onset in (checked_at, self.history.small_until):
            wanted |= set(() if onset is None else _up_to(points, onset)[-1:])
        self.restore_points = [point for point in points if point in wanted]

    def kept_steps(self) -> set[int]:
        """Returns the steps of all the restore points that the run may still need."""
        abandoned = self.trial.abandoned if self.trial else None
        points = [*self.restore_points, abandoned, self.attempts.best_point]
        return {point.step for point in points if point}

    def witnesses(self, alarm: Alarm) -> list[RestorePoint]:
        """Returns the restore points to compare the model with: the last before the alarm, and the newest."""
        points = self.restore_points
        onset = self.drift.onset if alarm.cause.is_slow else alarm.onset
        return sorted({(_up_to(points, onset) or points[:1])[-1], points[-1]})

    def damage_alarm(self, damage: Origin) -> Alarm:
        """Returns the alarm for damaged weights, which were sound at the last restore point."""
        return Alarm(Cause.BROKEN, damage.what, self.restore_points[-1].age, damage.module)

    def choices(self, alarm: Alarm) -> list[RestorePoint]:
        """Returns the restore points to go back to, best first."""
        points = self.restore_points
        candidates = _up_to(points, self._with_rate_blamed(alarm).onset) or points[:1]
        if self.attempts.repeats and self.attempts.updates_since:
            # The last choice may have held the seed of the trouble. A long run never starts again for that.
            earlier = [point for point in candidates if point.age < self.attempts.returned_to]
            if len(earlier) > 1 or (earlier and self.age <= YOUNG):
                candidates = earlier
        return candidates[::-1]

    def may_roll_back(self) -> bool:
        return _ROLLBACKS.allows(self.budget_spent)

    def lower_rate(self, alarm: Alarm) -> str:
        """Lowers the learning rate as `alarm` calls for, and says what it did. Call it before `rewind`."""
        self.attempts.was_finite &= alarm.cause not in (Cause.BROKEN, Cause.FAILING, Cause.ROUNDS)
        if (highest_rate := self._with_rate_blamed(alarm).highest_rate) is not None:
            self.rate.cut_for_good(highest_rate, self.last_rate, self.age)
            outcome = f"lowered the peak rate to {self.rate.highest(self.age):.2g} for good"
            if alarm.highest_rate is None:
                outcome += ", as the updates were already too large"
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
        self._take_detectors(then)
        self.budget_spent += 1
        attempts.returned_to = self.age
        # A rate that has been lowered for good needs no warm-up, which would only handicap it in its trial.
        self.rate.rewarm_from = None if self.trial and self.rate.ceiling is None else self.age
        attempts.trouble_age = max(age, attempts.trouble_age) if attempts.repeats else age
        attempts.repeats, attempts.updates_since = attempts.repeats + 1, 0
        self.restore_points = _up_to(self.restore_points, self.age)
        attempts.best_point = max(
            filter(None, [attempts.best_point, *self.restore_points]), key=_age, default=None
        )

    def take_up(self, then: "Supervisor") -> None:
        """Returns to the abandoned course, with the rate that it had."""
        assert self.trial, "a rollback is on trial"
        abandoned, self.trial = self.trial.abandoned, None
        self.restore_points = [*(p for p in self.restore_points if p.step < abandoned.step), abandoned]
        self._take_detectors(then)
        self.rate, self.attempts = copy.copy(then.rate), Attempts(furthest=self.attempts.furthest)
        self.drift.accept(self.history)

    def forget_trend(self) -> None:
        """Starts the detectors and the restore points afresh."""
        self.history, self.drift = History(age=self.age), Drift(calm_until=self.age)
        self.forget_restore_points()

    def forget_restore_points(self) -> None:
        """Drops the restore points, and all that rests on them."""
        self.restore_points, self.trial, self.attempts.best_point = [], None, None
        self.doubts.setback = None

    @property
    def interval(self) -> int:
        """The steps between restore points, such that a rollback costs a small share of the run."""
        return min(_LONGEST_INTERVAL, max(_SHORTEST_INTERVAL, self.age // 20))

    def _take_detectors(self, then: "Supervisor") -> None:
        # Copies, since a run may return to one restore point several times.
        self.history, self.failures, self.drift = copy.deepcopy((then.history, then.failures, then.drift))
        self.last_rate = then.last_rate
        self.doubts.start_afresh()

    def _with_rate_blamed(self, alarm: Alarm) -> Alarm:
        if self.attempts.failed_at_once:
            return alarm
        return blame_rate(alarm, self.history, has_recurred=self.rate.strikes > 0)


def _age(point: RestorePoint) -> int:
    return point.age


def _up_to(points: list[RestorePoint], age: int) -> list[RestorePoint]:
    return [point for point in points if point.age <= age]
