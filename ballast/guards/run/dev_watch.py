"""The detectors that need the dev set: a model that has got worse there, and one that never learns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.detectors import History

# CTC can emit only blanks for a long time and still end well, so a verdict must wait.
_FEWEST_STEPS, _SHARE_OF_TRAINING = 300, 0.5  # for a warning
_ENOUGH_STEPS = 30_000  # for an alarm before the end of the training
_STILL = 5e-4  # an update of this share of the weights, at most, barely moves them


@dataclass(frozen=True)
class DevScore:
    """A model's loss and error rate on the dev set."""

    loss: float  # per token, of the utterances that have a finite one; not a number if most have none
    error: float  # per cent of tokens, decoded greedily
    non_finite: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"dev loss {self.loss:.3f}, dev token error {self.error:.1f}%"


@dataclass(frozen=True)
class SwapGap:
    """How much the loss per token rises when two utterances of about equal length swap transcripts.

    What a model knows of the language and of lengths cancels out, so only what it hears is left.
    """

    mean: float
    uncertainty: float  # two standard errors

    def shows_hearing(self, loss: float) -> bool:
        """Returns whether the gap is beyond doubt, and is no trifle beside the model's dev `loss`."""
        return self.mean - self.uncertainty > 0.02 * loss


@dataclass
class DevWatch:
    """The result of the last sound dev check, against which the next is judged."""

    age: int = 0
    loss: float | None = None
    error: float = 100.0
    has_learned: bool = False
    has_warned: bool = False

    def look_for_damage(self, score: DevScore, history: History) -> Alarm | None:
        """Detects a leap of both the dev loss and the dev error. Without one, it remembers the score.

        Overfitting raises the loss too, but slowly, and not the error with it.
        """
        if not math.isfinite(score.loss):
            return Alarm(Cause.DEV, "the dev loss is not finite", self.age)
        if self.loss is not None:
            margin = max(self.loss, 0.25 * (history.unit or 0))
            if score.loss > self.loss + margin and score.error > self.error + 15:
                evidence = (
                    f"the dev loss leapt from {self.loss:.3g} to {score.loss:.3g}, "
                    f"and the dev token error from {self.error:.1f}% to {score.error:.1f}%"
                )
                return Alarm(Cause.DEV, evidence, self.age)
        self.age, self.loss, self.error = history.age, score.loss, score.error
        return None

    def look_for_learning(
        self, measure: Callable[[], SwapGap], history: History, share: float, warn: Callable[[Alarm], None]
    ) -> Alarm | None:
        """Detects a model that has learned nothing from the audio, late in training.

        Call it after `look_for_damage`. `share` is the part of the training that is done. While the model may
        yet learn, or where the evidence is weak, it calls `warn` once, and returns no alarm.
        """
        self.has_learned |= self.error < 50
        is_late = (
            history.age >= _FEWEST_STEPS and share >= _SHARE_OF_TRAINING
        ) or history.age >= _ENOUGH_STEPS
        if self.has_learned or not history.losses or self.loss is None or not (is_late or share >= 1):
            return None
        swap_gap = measure()
        if swap_gap.shows_hearing(self.loss):
            self.has_learned = True
            return None

        level, rate, update_size = median(history.losses), median(history.rates), median(history.changes)
        evidence = (
            f"the model is not learning: after {history.age} steps the training loss is {level:.3g} and the "
            f"dev token error {self.error:.0f}%, and dev utterances fit their own transcripts no better "
            "than those of others"
        )
        if level < 0.25 * (history.unit or 0):
            cause = Cause.UNLIKE_DEV
        elif update_size < _STILL and rate > 0.1 * max(history.rates) and share < 1:
            cause = Cause.RATE_TOO_LOW
        else:
            cause = Cause.NOT_LEARNING
        alarm = Alarm(cause, evidence, onset=0, highest_rate=history.rates[-1] / 5)
        is_over = share >= 1 or history.age >= _ENOUGH_STEPS or cause is Cause.RATE_TOO_LOW
        is_certain = cause is not Cause.UNLIKE_DEV and swap_gap.mean + swap_gap.uncertainty < 0.1 * self.loss
        if is_late and is_over and is_certain:
            return alarm
        if not self.has_warned:
            self.has_warned = True
            warn(alarm)
        return None

    def rewind(self, then: "DevWatch") -> None:
        vars(self).update(vars(then))
