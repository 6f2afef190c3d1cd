"""Guards a published encoder against a rate that is too high for it.

Updates a hundredth the size of those that a new model bears make such an encoder forget what it knew, so the
detectors of large updates miss it, and halving the rate would spend the run on rollbacks.
"""

from dataclasses import replace

from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.detectors import YOUNG
from ballast.guards.run.rate import RateControl
from ballast.train.optim.groups import Optimization
from ballast.train.state.run_state import RunState

# Times the safe rate. XLS-R is commonly fine-tuned at four times, so that is left alone while it does well.
_TO_BLAME, _TO_SUSPECT = 1.5, 5.0
_FAIR_TRIAL = 50  # steps, in which a safe rate can show that it is the better one


class SafeRates:
    """Suspects a rate far above the model's safe one, and falls back on the safe one after damage."""

    def __init__(self, optimization: Optimization, state: RunState) -> None:
        self._optimization, self._supervisor, self._choice = optimization, state.supervisor, state.rate_choice

    def suspicion(self, progress: float) -> Alarm | None:
        """Detects a rate that has been far too high for a while. `progress` is the share of the run done.

        With new tokens, the loss is high from the start, and shows little of the damage.
        """
        supervisor, age = self._supervisor, self._supervisor.age
        is_settled = supervisor.trial or self._choice.is_safe or supervisor.doubts.bears_rate(age)
        if is_settled or age <= _FAIR_TRIAL or not supervisor.doubts.heeds(Cause.RATE, age):
            return None
        excess = self._optimization.excess_at(progress * (age - _FAIR_TRIAL) / age)
        if excess * self._share_in_force() <= _TO_SUSPECT:
            return None
        evidence = "the rate is far above the one that this encoder is known to bear"
        return Alarm(Cause.RATE, evidence, age - 2 * _FAIR_TRIAL)

    def are_remedy_for(self, alarm: Alarm) -> bool:
        """Returns whether the model has got worse, or learns nothing, at a rate above its safe one."""
        is_about_loss = alarm.cause.needs_confirming or alarm.cause in (Cause.DEV, Cause.NOT_LEARNING)
        excess = max((peak.rate / peak.safe_rate for peak in self._optimization.unsafe_peaks()), default=0)
        is_too_high = not self._choice.is_safe and excess * self._share_in_force() > _TO_BLAME
        return is_about_loss and is_too_high

    def with_early_onset(self, alarm: Alarm) -> Alarm:
        """Sends a young run back to its start, since an encoder forgets before its loss shows it."""
        return replace(alarm, onset=0) if self._supervisor.age <= YOUNG else alarm

    def fall_back(self, _alarm: Alarm) -> str:
        """Holds each group to its safe rate for the rest of the run, and says so."""
        self._choice.is_safe = True
        self._supervisor.rate = RateControl()  # the earlier cuts were of the old rates
        cuts = (
            f"{f'of {peak.names} ' if peak.names else ''}from {peak.rate:.2g} to {peak.safe_rate:.2g}"
            for peak in self._optimization.unsafe_peaks()
        )
        return f"lowered the peak rate {' and '.join(cuts)} for good, which is safe for a published encoder"

    def _share_in_force(self) -> float:
        """Returns the share of the scheduled rates that earlier cuts leave."""
        rate = self._supervisor.rate
        return rate.highest(self._supervisor.age) / rate.peak if rate.peak else 1.0
