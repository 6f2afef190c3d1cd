"""The detectors that need the dev set: a model that has got worse there, and one that never learns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from ballast.guards.run.detectors import Alarm, History
from ballast.train.evaluation import DevScore, Preference

# CTC can emit only blanks for a long time and still end well, so a verdict waits for all of this.
_FEWEST_STEPS, _SHARE_OF_TRAINING = 300, 0.5
_ENOUGH_STEPS = 30_000  # whatever the share
_STILL = 5e-4  # an update of this share of the weights, at most, barely moves them


@dataclass
class DevWatch:
    """What the last sound check found. A rollback winds it back."""

    age: int = 0
    loss: float | None = None
    error: float = 100.0
    has_learned: bool = False
    has_warned: bool = False

    def look_for_damage(self, score: DevScore, history: History) -> Alarm | None:
        """Overfitting raises the loss too, but slowly, and not the error with it."""
        if not math.isfinite(score.loss):
            return Alarm("dev", "the dev loss is not finite", self.age)
        if self.loss is not None:
            margin = max(self.loss, 0.25 * (history.unit or 0))
            if score.loss > self.loss + margin and score.error > self.error + 15:
                evidence = (
                    f"the dev loss leapt from {self.loss:.3g} to {score.loss:.3g}, "
                    f"and the dev token error from {self.error:.1f}% to {score.error:.1f}%"
                )
                return Alarm("dev", evidence, self.age)
        self.age, self.loss, self.error = history.age, score.loss, score.error
        return None

    def look_for_learning(
        self, measure: Callable[[], Preference], history: History, share: float, warn: Callable[[Alarm], None]
    ) -> Alarm | None:
        """Call after `look_for_damage`. Where the evidence falls short of a verdict, it only warns."""
        self.has_learned |= self.error < 50
        is_late = (
            history.age >= _FEWEST_STEPS and share >= _SHARE_OF_TRAINING
        ) or history.age >= _ENOUGH_STEPS
        if self.has_learned or not history.losses or self.loss is None or not (is_late or share >= 1):
            return None
        preference = measure()
        if preference.mean - preference.uncertainty > 0.02 * self.loss:
            self.has_learned = True
            return None

        level, rate, stride = median(history.losses), median(history.rates), median(history.changes)
        evidence = (
            f"the model is not learning: after {history.age} steps the training loss is {level:.3g} and the "
            f"dev token error {self.error:.0f}%, and dev utterances fit their own transcripts no better "
            "than those of others"
        )
        if level < 0.25 * (history.unit or 0):
            cause = "unlike_dev"
        elif stride < _STILL and rate > 0.1 * max(history.rates) and share < 1:
            cause = "rate_too_low"
        else:
            cause = "not_learning"
        alarm = Alarm(cause, evidence, onset=0, highest_rate=rate / 5)
        if is_late and cause != "unlike_dev" and preference.mean + preference.uncertainty < 0.1 * self.loss:
            return alarm
        if not self.has_warned:
            self.has_warned = True
            warn(alarm)
        return None
