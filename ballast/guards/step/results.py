"""What a pass and a step report: their numbers, their fault, and what the guards did about it."""

import math
from dataclasses import dataclass, field

from ballast.guards.step.tracing import Origin
from ballast.storage.events import EventKind
from ballast.storage.labels import Label


class Fault(Label):
    """Why a pass cannot be applied. The values are the words that messages use."""

    LOSS = "a non-finite loss"
    GRADIENT = "a non-finite gradient"
    BUFFERS = "runaway buffers"
    SPIKE = "a diverging loss"
    MEMORY = "a lack of memory"


@dataclass(frozen=True)
class PassResult:
    """The outcome of one forward and backward pass."""

    loss: float = math.nan  # the mean over the items
    grad_norms: list[float] = field(default_factory=list)  # of each weight
    fault: Fault | None = None
    suspects: list[int] = field(default_factory=list)  # items that this pass points to
    origin: Origin | None = None
    pieces: int = 0  # how many pieces it took to fit in memory, if the batches did not
    emission: float | None = None  # as in Step
    # The norm of each weight's change if the update has been made, or no norms if that was not measured.
    changes: list[float] | None = None

    @property
    def grad_norm(self) -> float:
        return math.hypot(*self.grad_norms)


@dataclass(frozen=True)
class StepEvent:
    """Something that the guards did."""

    kind: EventKind
    message: str
    ids: list[str] = field(default_factory=list)  # the items that it is about
    module: str | None = None  # where the trouble began, if that is known


@dataclass(frozen=True)
class Step:
    """The outcome of one optimizer step, with all the passes that it took."""

    applied: bool
    loss: float  # the mean over the items that were kept
    grad_norm: float  # before clipping
    update_size: float = 0.0  # the change of all matrices before the cap, as a share of their first size
    clipped: bool = False
    capped: bool = False
    culprits: list[int] = field(default_factory=list)  # the items that were left out
    events: list[StepEvent] = field(default_factory=list)
    fault: Fault | None = None  # why the step was not applied
    trouble: str | None = None  # what went wrong, in words, if it was not applied or the model is broken
    broken: bool = False  # the model holds values that are not finite, which only a rollback can mend
    module: str | None = None
    emission: float | None = None  # how much the model emits, where 1 is as much as its targets hold
