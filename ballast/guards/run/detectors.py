"""Detectors of a run that is going wrong. Each looks at numbers and returns an alarm, or None.

The numbers come from changing batches, so most alarms are only suspicions until `examiner.py` confirms them.
Time is the run's *age*: the steps behind its current weights, which a rollback winds back.
All statistics are medians, so that a few odd batches move none of them.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import median

from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.step.results import Fault, Step

_SHORT, _MEDIUM, _LONG = 10, 20, 50  # windows, in steps
# With Adam, healthy runs of the built-in models peak between _SAFE_UPDATE and about _LARGE_UPDATE.
_SAFE_UPDATE, _LARGE_UPDATE, LARGEST_UPDATE = 0.02, 0.04, 0.08
_AFTER_DAMAGE = 0.75  # of the safe rate, for a model that has shown itself to be fragile
_WILD = 1e4
_CREEP = 30.0
YOUNG = 500  # an age up to which starting again costs little


@dataclass(frozen=True)
class StepStats:
    """The numbers of one step, which are all that the guards of the run see of it."""

    applied: bool
    loss: float
    grad_norm: float
    update_size: float  # as in Step
    rate: float  # what the schedule asked for
    emission: float | None = None  # as in Step
    trouble: str | None = None
    broken: bool = False
    module: str | None = None
    fault: Fault | None = None

    @classmethod
    def of(cls, step: Step, rate: float) -> "StepStats":
        numbers = (step.loss, step.grad_norm, step.update_size, rate, step.emission)
        return cls(step.applied, *numbers, step.trouble, step.broken, step.module, step.fault)


@dataclass
class History:
    """The numbers of the last steps that were applied."""

    unit: float | None = None  # the loss of a model that knows nothing; by default, that of the first steps
    age: int = 0
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)
    changes: list[float] = field(default_factory=list)  # the update sizes
    rates: list[float] = field(default_factory=list)  # as applied
    outputs: list[float] = field(default_factory=list)  # the emissions
    small_until: int = 0  # the last age at which the updates were not large
    safe_rate: float | None = None  # the lowest estimate, since then, of a rate at which they would be safe

    @property
    def update_size(self) -> float:
        return median(self.changes[-_SHORT:] or [0.0])

    def add(self, stats: StepStats, rate: float) -> None:
        """Records an applied step. `rate` is the learning rate as it was applied."""
        for values, value in [
            (self.losses, stats.loss),
            (self.grad_norms, stats.grad_norm),
            (self.changes, stats.update_size),
            (self.rates, rate),
            (self.outputs, stats.emission),
        ]:
            if value is not None:
                values.append(value)
                del values[: -(_LONG + _SHORT)]
        if self.unit is None and len(self.losses) == _SHORT:
            self.unit = abs(median(self.losses))
        if len(self.changes) < _MEDIUM:
            return
        if (update_size := self.update_size) <= _LARGE_UPDATE:
            self.small_until, self.safe_rate = self.age - _SHORT, None
        else:  # updates grow more slowly than the rate once they do damage, so later estimates err high
            estimate = median(self.rates[-_SHORT:]) * _SAFE_UPDATE / update_size
            self.safe_rate = min(estimate, self.safe_rate or estimate)

    def early_onset(self, onset: int) -> int:
        """Moves the onset of a young run's trouble back to half its age.

        Slow trouble starts long before it shows, and a young run can afford to go far back.
        """
        return min(onset, self.age // 2) if self.age <= 2 * YOUNG else onset

    def loss_limit(self) -> float:
        """Returns the loss above which a step counts as a fault.

        It is far beyond what a hard batch, an outlier or a heavily weighted item brings.
        """
        return _WILD * max([self.unit, *map(abs, self.losses)]) if self.unit else math.inf


@dataclass
class Failures:
    """Detects a broken model, or a streak of steps that cannot be applied."""

    streak: int = 0
    idle: int = 0  # steps in and before the streak that went through without a gradient

    def observe(self, stats: StepStats, age: int, patience: int) -> Alarm | None:
        if stats.applied and not stats.grad_norm:
            self.idle += 1  # no sign of health: huge logits give none wherever they happen to be right
        elif stats.applied:
            self.streak = self.idle = 0
        elif stats.trouble:
            self.streak += 1
        # The last update that went through may be the cause.
        onset = age - self.streak - self.idle - 2
        if stats.broken:
            return Alarm(Cause.BROKEN, stats.trouble or "", onset, stats.module, fault=stats.fault)
        if self.streak >= patience:
            evidence = f"{self.streak} steps in a row failed, the last with {stats.trouble}"
            return Alarm(Cause.FAILING, evidence, onset, stats.module, fault=stats.fault)
        return None


def find_spike(history: History) -> Alarm | None:
    """Detects a loss that has leapt within the last ten steps."""
    before, recent = history.losses[:-_SHORT], history.losses[-_SHORT:]
    if len(before) < _SHORT:
        return None
    level, now = median(before), median(recent)
    if now - level <= max(abs(level), 5 * spread_of(before), 0.15 * (history.unit or 0)):
        return None
    return Alarm(Cause.SPIKE, f"the loss leapt from {level:.3g} to {now:.3g}", history.age - _MEDIUM)


def find_large_updates(history: History, tolerated: float) -> Alarm | None:
    """Detects updates so large that each may undo much of what was learned, with nothing blowing up."""
    # Before this age, a lower rate has had no time to show that it is the better one.
    if history.age < 2 * _LONG or history.safe_rate is None or history.update_size <= tolerated:
        return None
    rate, size = median(history.rates[-_SHORT:]), history.update_size
    evidence = f"at a rate of {rate:.2g}, each update moves the weights by {size:.0%} of their first size"
    is_recent = history.age - history.small_until <= 2 * YOUNG  # a long run never starts again on a suspicion
    onset = history.small_until if is_recent else history.age - _LONG
    return Alarm(Cause.RATE, evidence, onset, highest_rate=history.safe_rate)


def blame_rate(alarm: Alarm, history: History, has_recurred: bool) -> Alarm:
    """Puts an alarm down to the rate if the updates are large, and the trouble is no one-off.

    It is none if it has recurred, or if a warm-up would only raise the rate further.
    """
    if alarm.highest_rate is not None or len(history.changes) < 2 * _MEDIUM:
        return alarm
    update_size, rate = median(history.changes[-_MEDIUM:]), median(history.rates[-_MEDIUM:])
    # The trouble itself may lengthen the last updates, so those before it must be near the limit too.
    earlier = slice(-2 * _MEDIUM, -_MEDIUM)
    was_long = median(history.changes[earlier]) > _LARGE_UPDATE / 2
    is_rising = rate > median(history.rates[earlier])
    if update_size <= _LARGE_UPDATE or not was_long or not (is_rising or has_recurred):
        return alarm
    highest_rate = _AFTER_DAMAGE * rate * _SAFE_UPDATE / update_size
    return replace(alarm, onset=history.early_onset(alarm.onset), highest_rate=highest_rate)


@dataclass
class Drift:
    """Detects a slow rise of the loss or of the gradient norm, and a collapse to blank.

    It judges against the stretch of steps with the lowest loss so far.
    """

    best: float | None = None
    spread: float = 0.0
    output: float = 0.0
    grad_norm: float = 0.0  # the highest that has come with progress
    progress_at: float | None = None  # the loss when `grad_norm` was last raised
    calm_until: int = 0

    @property
    def onset(self) -> int:
        return self.calm_until - _LONG

    def accept(self, history: History) -> None:
        """Takes the present loss and gradient norm as healthy, since they have proved to be."""
        self.best, self.calm_until = None, history.age
        self.grad_norm = max(self.grad_norm, median(history.grad_norms[-_MEDIUM:] or [0.0]))

    def is_creeping(self, history: History) -> bool:
        return median(history.grad_norms[-_MEDIUM:]) > _CREEP * self.grad_norm > 0

    def observe(self, history: History) -> Alarm | None:
        if len(history.losses) < _MEDIUM:
            return None
        losses, outputs = history.losses[-_LONG:], history.outputs
        level, grad_norm = median(losses), median(history.grad_norms[-_MEDIUM:])
        if self.best is None or level < self.best:
            self.best, self.spread = level, spread_of(losses)
            self.output = median(outputs[-_LONG:]) if outputs else 0.0
        # A new best may be luck, so progress excuses only so much growth of the gradient.
        if self.progress_at is None or self.progress_at - level > 0.2 * abs(self.progress_at):
            usual = min(median(history.grad_norms[-_LONG:]), 3 * self.grad_norm or math.inf)
            self.grad_norm, self.progress_at = max(self.grad_norm, usual), level
        margin = max(abs(self.best) / 2, 2 * self.spread, 0.1 * (history.unit or 0))
        if level - self.best <= margin / 4 and grad_norm <= 3 * self.grad_norm:
            self.calm_until = history.age

        # The blank phase that CTC starts with is no collapse: it comes with a falling loss.
        is_worse = median(losses[-_MEDIUM:]) - self.best > margin / 2
        if is_worse and self.output > 0.5 and median(outputs[-_MEDIUM:]) < 0.05:
            evidence = f"the output collapsed to blank, from {self.output:.0%} of the targets' length"
            return Alarm(Cause.COLLAPSE, evidence, self.onset)
        has_learned_little = self.best > 0.25 * (history.unit or math.inf)
        onset = history.early_onset(self.onset) if has_learned_little else self.onset
        if self.is_creeping(history):
            evidence = (
                f"the gradient's norm crept from {self.grad_norm:.2g} to {grad_norm:.2g}, with no progress"
            )
            return Alarm(Cause.CREEP, evidence, onset)
        if level - self.best > margin:
            return Alarm(Cause.CLIMB, f"the loss climbed from {self.best:.3g} to {level:.3g}", onset)
        return None


def spread_of(values: list[float]) -> float:
    """Returns the standard deviation, as estimated from the median absolute deviation."""
    middle = median(values)
    return 1.48 * median(abs(value - middle) for value in values)
