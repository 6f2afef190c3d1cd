"""An alarm: a detector's finding that the run has gone wrong, and since when."""

from dataclasses import dataclass

from ballast.guards.step.results import Fault
from ballast.storage.labels import Label


class Cause(Label):
    """The kind of trouble behind an alarm, as the `cause` of an event names it."""

    BROKEN = "broken"  # weights that are not finite, or that have leapt
    FAILING = "failing"  # step after step cannot be applied
    SPIKE = "spike"  # the loss leaps
    CLIMB = "climb"  # the loss rises slowly
    CREEP = "creep"  # the gradient norm rises slowly
    COLLAPSE = "collapse"  # the output has become all blank
    RATE = "rate"  # the updates are too large
    NO_HELP = "no_help"  # the last rollback has not helped, and is to be undone
    # The rest need a dev set, several workers or a corpus, so only the trainer raises them.
    DEV = "dev"  # the dev loss leaps
    ROUNDS = "rounds"  # round after round is rejected
    QUARANTINE = "quarantine"  # too many utterances are in quarantine
    NOT_LEARNING = "not_learning"
    RATE_TOO_LOW = "rate_too_low"
    UNLIKE_DEV = "unlike_dev"  # the model fits the training set, and nothing else
    UNGUARDED = "unguarded"  # a run without guards has died

    @property
    def is_slow(self) -> bool:
        """Whether this trouble builds up over many steps."""
        return self in (Cause.CLIMB, Cause.CREEP)

    @property
    def needs_confirming(self) -> bool:
        """Whether a healthy run can show this sign too, for instance when its data gets harder."""
        return self in (Cause.SPIKE, Cause.CLIMB, Cause.CREEP, Cause.COLLAPSE, Cause.RATE)


@dataclass(frozen=True)
class Alarm:
    """A reason to roll back. Decisions rest on its typed fields; `evidence` is only for people."""

    cause: Cause
    evidence: str
    onset: int  # an age at which the trouble had not begun
    module: str | None = None
    highest_rate: float | None = None  # the highest bearable rate, if the rate is known to be the cause
    fault: Fault | None = None  # of the last step, if that failed
    is_tentative: bool = (
        False  # whether the run is sound enough to be taken up again if a rollback is no help
    )
