"""Chooses the guarded or the plain parts of the trainer. Only here is `guards.enabled` read."""

from dataclasses import dataclass

from ballast.config.schema import GuardConfig
from ballast.guards.step.guarded import ClippingGuardedStepper
from ballast.guards.step.stepper import PlainStepper, Stepper
from ballast.train.recovery.base import Recovery
from ballast.train.recovery.rollback import GuardedRecovery
from ballast.train.recovery.round_checks import GuardedRoundChecks, RoundChecks


@dataclass(frozen=True)
class Guards:
    """What watches a run at each level: its data, its steps, its rounds and its course."""

    drops_unalignable: bool
    stepper: type[Stepper]
    round_checks: type[RoundChecks]
    recovery: type[Recovery]


def choose_guards(config: GuardConfig) -> Guards:
    if config.enabled:
        return Guards(True, ClippingGuardedStepper, GuardedRoundChecks, GuardedRecovery)
    return Guards(False, PlainStepper, RoundChecks, Recovery)
