"""Detectors of a run that is going wrong. Each looks at numbers and returns an alarm, or None.

Time is the run's *age*: the steps behind its current weights, which a rollback winds back.
All statistics are medians, so that a few odd batches move none of them.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import median
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ballast.guards.step.stepper import Step

_SHORT, _MEDIUM, _LONG = 10, 20, 50  # windows, in steps
# With Adam, healthy runs of the built-in models stay below _LONG_STRIDE.
_SAFE_STRIDE, _LONG_STRIDE, _LONGEST_STRIDE = 0.015, 0.04, 0.08
_MILESTONES, _MILESTONE_RATIO = 9, 1.1  # which reach back to half the age
_CREEP = 30.0
YOUNG = 500  # an age up to which starting again costs little


@dataclass(frozen=True)
class StepStats:
    """The numbers of one step."""

    applied: bool
    loss: float
    grad_norm: float
    change: float  # as in Step
    rate: float  # what the schedule asked for
    output: float | None = None  # how much the model emits, where 1 is as much as its targets hold
    trouble: str | None = None
    broken: bool = False
    module: str | None = None

    @classmethod
    def of(cls, step: "Step", rate: float, output: float | None = None) -> "StepStats":
        numbers = (step.loss, step.grad_norm, step.change, rate, output)
        return cls(step.applied, *numbers, step.trouble, step.broken, step.module)


@dataclass(frozen=True)
class Alarm:
    cause: str  # broken, failing, spike, climb, creep, collapse, rate; a trainer may add its own
    evidence: str
    onset: int  # an age at which the trouble had not begun
    module: str | None = None
    highest_rate: float | None = None  # if the rate is known to be the cause


@dataclass
class History:
    """The last steps that were applied."""

    unit: float | None = None  # the loss of a model that knows nothing; by default, that of the first steps
    age: int = 0
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)
    changes: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)  # as applied
    outputs: list[float] = field(default_factory=list)
    milestones: list[float] = field(default_factory=list)  # the loss, at ever wider intervals
    next_milestone: float = _LONG

    def add(self, reading: StepStats, rate: float) -> None:
        for values, value in [
            (self.losses, reading.loss),
            (self.grad_norms, reading.grad_norm),
            (self.changes, reading.change),
            (self.rates, rate),
            (self.outputs, reading.output),
        ]:
            if value is not None:
                values.append(value)
                del values[: -(_LONG + _SHORT)]
        if self.unit is None and len(self.losses) == _SHORT:
            self.unit = abs(median(self.losses))
        if self.age >= self.next_milestone:
            self.milestones = [*self.milestones, median(self.losses)][-_MILESTONES:]
            self.next_milestone = self.age * _MILESTONE_RATIO

    def has_stalled(self) -> bool:
        """The second half of the run so far has gained next to nothing."""
        if len(self.milestones) < _MILESTONES:
            return False
        return self.milestones[0] - self.milestones[-1] < 0.1 * abs(self.milestones[0])

    def early_onset(self, onset: int) -> int:
        """Slow trouble starts long before it shows, and a young run can afford to go far back."""
        return min(onset, self.age // 2) if self.age <= 2 * YOUNG else onset

    def loss_limit(self) -> float:
        """A loss above this is no hard batch, and its gradient is not worth having."""
        if not self.unit:
            return float("inf")
        if len(self.losses) < _SHORT:
            return 1e4 * self.unit
        level = median(self.losses[-_LONG:])
        return level + 10 * max(self.unit, abs(level), spread_of(self.losses))


@dataclass
class Failures:
    """Step after step cannot be applied."""

    streak: int = 0
    idle: int = 0  # steps in and before the streak that went through without a gradient

    def look(self, reading: StepStats, age: int, patience: int) -> Alarm | None:
        if reading.applied and not reading.grad_norm:
            self.idle += 1  # no sign of health: huge logits give none wherever they happen to be right
        elif reading.applied:
            self.streak = self.idle = 0
        elif reading.trouble:
            self.streak += 1
        # The last update that went through may be the cause.
        onset = age - self.streak - self.idle - 2
        if reading.broken:
            return Alarm("broken", reading.trouble or "", onset, reading.module)
        if self.streak >= patience:
            evidence = f"{self.streak} steps in a row failed, the last with {reading.trouble}"
            return Alarm("failing", evidence, onset, reading.module)
        return None


def find_spike(history: History) -> Alarm | None:
    before, recent = history.losses[:-_SHORT], history.losses[-_SHORT:]
    if len(before) < _SHORT:
        return None
    level, now = median(before), median(recent)
    if now - level <= max(abs(level), 5 * spread_of(before), 0.15 * (history.unit or 0)):
        return None
    return Alarm("spike", f"the loss leapt from {level:.3g} to {now:.3g}", history.age - _MEDIUM)


def find_long_strides(history: History) -> Alarm | None:
    """A rate can be far too high and blow nothing up: each update then undoes much of what was learned."""
    if len(history.changes) < _MEDIUM:
        return None
    stride, rate = median(history.changes[-_SHORT:]), median(history.rates[-_SHORT:])
    before, now = median(history.losses[-_MEDIUM:-_SHORT]), median(history.losses[-_SHORT:])
    leads_downhill = before - now > 0.25 * abs(before)
    if leads_downhill or stride <= (_LONG_STRIDE if history.has_stalled() else _LONGEST_STRIDE):
        return None
    evidence = f"at a rate of {rate:.2g}, each update moves the weights by {stride:.0%} of their first size"
    onset = history.age - _LONG
    if history.has_stalled():
        evidence += f", and the loss has stalled at {history.milestones[-1]:.2g}"
        onset = history.early_onset(onset)
    return Alarm("rate", evidence, onset, highest_rate=rate * _SAFE_STRIDE / stride)


def blame_rising_rate(alarm: Alarm, history: History) -> Alarm:
    """Trouble is no one-off if a warm-up has made the strides too long: the rate would only rise further."""
    if alarm.highest_rate is not None or len(history.changes) < 2 * _MEDIUM:
        return alarm
    stride, rate = median(history.changes[-_MEDIUM:]), median(history.rates[-_MEDIUM:])
    # The trouble itself may lengthen the last strides, so those before it must be near the limit too.
    earlier = slice(-2 * _MEDIUM, -_MEDIUM)
    was_long = median(history.changes[earlier]) > _LONG_STRIDE / 2
    if stride <= _LONG_STRIDE or not was_long or rate <= median(history.rates[earlier]):
        return alarm
    return replace(alarm, onset=history.early_onset(alarm.onset), highest_rate=rate * _SAFE_STRIDE / stride)


@dataclass
class Drift:
    """Slow trouble, judged against the stretch with the lowest loss so far."""

    best: float | None = None
    spread: float = 0.0
    output: float = 0.0
    grad_norm: float = 0.0  # the highest that has come with progress
    progress_at: float | None = None  # the loss when `grad_norm` was last raised
    calm_until: int = 0

    @property
    def onset(self) -> int:
        return self.calm_until - _LONG

    def look(self, history: History) -> Alarm | None:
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
            return Alarm("collapse", evidence, self.onset)
        has_learned_little = self.best > 0.25 * (history.unit or math.inf)
        onset = history.early_onset(self.onset) if has_learned_little else self.onset
        if grad_norm > _CREEP * self.grad_norm > 0:
            evidence = (
                f"the gradient's norm crept from {self.grad_norm:.2g} to {grad_norm:.2g}, with no progress"
            )
            return Alarm("creep", evidence, onset)
        if level - self.best > margin:
            return Alarm("climb", f"the loss climbed from {self.best:.3g} to {level:.3g}", onset)
        return None


def spread_of(values: list[float]) -> float:
    """The standard deviation, estimated from the median absolute deviation."""
    middle = median(values)
    return 1.48 * median(abs(value - middle) for value in values)
