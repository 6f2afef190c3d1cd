"""The guard of the run: when to take a snapshot, when to go back to which, and when to give up.

It sees only numbers, so workers that share them all take the same decisions. Its caller keeps the snapshots.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from ballast.guards.budget import Budget
from ballast.guards.run.detectors import (
    YOUNG,
    Alarm,
    Drift,
    Failures,
    History,
    StepStats,
    blame_rising_rate,
    find_long_strides,
    find_spike,
)
from ballast.guards.run.rate import RateControl
from ballast.guards.step.tracing import Origin

_ROLLBACKS = 8
_STEPS_PER_REFILL = 200
_PATIENCE = 5  # failed steps in a row
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 50, 2000


@dataclass
class _Attempts:
    """What has been tried since the run last got past its trouble."""

    repeats: int = 0
    trouble_age: int = -1
    returned_to: int = 0  # an age
    updates_since: int = 0
    furthest: int = 0  # the greatest age reached; only steps beyond it refill the budget

    @property
    def failed_at_once(self) -> bool:
        return bool(self.repeats) and not self.updates_since


class Supervisor:
    def __init__(self, unit: float | None = None) -> None:
        self.history, self._failures, self._drift = History(unit), Failures(), Drift()
        self.rate = RateControl()
        self._budget = Budget(_ROLLBACKS, _STEPS_PER_REFILL)
        self._attempts = _Attempts()
        self._last_rate = 0.0
        self.snapshots: list[tuple[int, int]] = []  # the caller's key and the age, oldest first

    @property
    def age(self) -> int:
        return self.history.age

    def rate_factor(self, rate: float, steps_ahead: int = 0) -> float:
        return self.rate.factor(rate, self.age + steps_ahead)

    def observe(self, reading: StepStats, on_recovery: Callable[[str], None]) -> Alarm | None:
        history, attempts = self.history, self._attempts
        applied_rate = reading.rate * self.rate_factor(reading.rate)
        if reading.rate > 1.5 * self._last_rate > 0 and self._drift.best is not None:
            self._drift.best = None  # a schedule that starts again raises the loss on purpose
        self._last_rate = reading.rate
        history.age += 1
        if self.rate.observe(reading.rate, self.age):
            peak = self.rate.highest(self.age)
            on_recovery(f"the trouble has not come back, so the peak rate is {peak:.2g} again")
        alarm = self._failures.look(reading, self.age, _PATIENCE * (1 + attempts.repeats))
        if alarm or not reading.applied:
            return alarm
        attempts.updates_since += 1
        if self.age > attempts.furthest:
            attempts.furthest = self.age
            self._budget.refill()
        if self.age > attempts.trouble_age + 2 * self._interval():
            attempts.repeats = 0
        history.add(reading, applied_rate)
        return find_long_strides(history) or find_spike(history) or self._drift.look(history)

    def snapshot_is_due(self) -> bool:
        if not self.snapshots:
            return True
        return self.age >= self.snapshots[-1][1] + self._interval() and not self._failures.streak

    def add_snapshot(self, key: int, checked_at: int | None = None) -> None:
        """Drops those that no alarm could ask for. `checked_at` is the onset of the caller's own alarms."""
        self.snapshots.append((key, self.age))
        wanted = {self.snapshots[0], *self.snapshots[-2:], *self._up_to(self._drift.onset)[-2:]}
        if checked_at is not None:
            wanted |= set(self._up_to(checked_at)[-1:])
        self.snapshots = [snapshot for snapshot in self.snapshots if snapshot in wanted]

    def damage_alarm(self, damage: Origin) -> Alarm:
        """For what an inspection of the weights has found, which the last snapshot passed."""
        return Alarm("broken", damage.what, self.snapshots[-1][1], damage.module)

    def choices(self, alarm: Alarm) -> list[int]:
        """The keys of the snapshots to go back to, best first."""
        candidates = self._up_to(self._in_view_of_the_rate(alarm).onset) or self.snapshots[:1]
        if self._attempts.repeats and self._attempts.updates_since:
            # The last choice may have held the seed of the trouble. A long run never starts again for that.
            earlier = [s for s in candidates if s[1] < self._attempts.returned_to]
            if len(earlier) > 1 or (earlier and self.age <= YOUNG):
                candidates = earlier
        return [key for key, _ in reversed(candidates)]

    def may_roll_back(self) -> bool:
        return self._budget.spend()

    def roll_back(self, alarm: Alarm, key: int, state_then: dict[str, Any]) -> str:
        """Winds the detectors back to a snapshot, and lowers the rate. Returns what became of the rate."""
        attempts, age = self._attempts, self.age
        if (highest_rate := self._in_view_of_the_rate(alarm).highest_rate) is not None:
            self.rate.cut_for_good(highest_rate, self._last_rate, age)
            outcome = f"lowered the peak rate to {self.rate.highest(age):.2g} for good"
            if alarm.highest_rate is None:
                outcome += ", as it was still rising and the updates were already too long"
        elif attempts.failed_at_once:
            outcome = "kept the rate, which cannot be the cause, as no update was made"
        else:
            self.rate.cut(age, alarm.cause)
            outcome = f"lowered the peak rate to {self.rate.highest(age):.2g} for now"
        self._load_detectors(state_then)
        self.rate.rewarm_from = attempts.returned_to = self.age
        attempts.trouble_age = max(age, attempts.trouble_age) if attempts.repeats else age
        attempts.repeats, attempts.updates_since = attempts.repeats + 1, 0
        self.snapshots = [snapshot for snapshot in self.snapshots if snapshot[0] <= key]
        return outcome

    def forget_trend(self) -> None:
        self.history, self._drift = History(age=self.age), Drift(calm_until=self.age)
        self.snapshots = []

    def state_dict(self) -> dict[str, Any]:
        return {
            "history": asdict(self.history),
            "failures": asdict(self._failures),
            "drift": asdict(self._drift),
            "last_rate": self._last_rate,
            "rate": asdict(self.rate),
            "budget_spent": self._budget.spent,
            "attempts": asdict(self._attempts),
            "snapshots": [list(snapshot) for snapshot in self.snapshots],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._load_detectors(state)
        self.rate, self._attempts = RateControl(**state["rate"]), _Attempts(**state["attempts"])
        self._budget.spent = state["budget_spent"]
        self.snapshots = [(key, age) for key, age in state["snapshots"]]

    def _in_view_of_the_rate(self, alarm: Alarm) -> Alarm:
        return alarm if self._attempts.failed_at_once else blame_rising_rate(alarm, self.history)

    def _load_detectors(self, state: dict[str, Any]) -> None:
        # Through asdict, which copies the lists: one snapshot may be used several times.
        self.history = History(**asdict(History(**state["history"])))
        self._failures, self._drift = Failures(**state["failures"]), Drift(**state["drift"])
        self._last_rate = state["last_rate"]

    def _interval(self) -> int:
        """A rollback costs a long run a small share of its work, and snapshots cost it next to nothing."""
        return min(_LONGEST_INTERVAL, max(_SHORTEST_INTERVAL, self.age // 20))

    def _up_to(self, age: int) -> list[tuple[int, int]]:
        return [snapshot for snapshot in self.snapshots if snapshot[1] <= age]
