"""The state of a run beside its weights. It is the same on every worker, and each checkpoint stores it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from ballast.data.batches.sampler import PlannedBatch, Position, Reshuffle
from ballast.guards.run.detectors import History
from ballast.guards.run.dev_watch import DevScore, DevWatch
from ballast.guards.run.rounds import RoundJudge
from ballast.guards.run.state import GuardState
from ballast.guards.run.supervisor import Supervisor
from ballast.storage.labels import Label


@dataclass
class Progress:
    """How much work has been done, and where in the data the run stands."""

    step: int = 0
    updates: int = 0  # of all workers together
    bytes_exchanged: int = 0  # what each worker has put into averages
    rollbacks: int = 0
    position: Position = field(default_factory=Position)
    epochs_seen: float = 0.0
    reshuffles: list[Reshuffle] = field(default_factory=list)

    def advance(self, steps: int, last: PlannedBatch, updates: int, bytes_exchanged: int) -> None:
        """Notes a round that ended with the batch `last`."""
        self.step += steps
        self.updates += updates
        self.bytes_exchanged += bytes_exchanged
        self.position, self.epochs_seen = last.next_position, last.epochs_after

    def rewind(self, then: "Progress") -> None:
        """Goes back in the data, and changes its order from there on. The counts of work never go back."""
        self.rollbacks += 1
        self.position, self.epochs_seen = then.position, then.epochs_seen
        self.reshuffles = [*then.reshuffles, Reshuffle(*then.position, salt=self.rollbacks)]

    def take_up(self, then: "Progress") -> None:
        """Goes on in the data from where an abandoned course stood, in the order that it had."""
        self.position, self.epochs_seen, self.reshuffles = then.position, then.epochs_seen, then.reshuffles


@dataclass
class Phase:
    """Whether the run is in its warm start or in stage 6."""

    warm_end: str | None = None  # why the warm start ended, once it has
    warm_epochs: float = 0.0
    workers: int = 0  # in stage 6; 0 before it

    def rewind(self, _then: "Phase") -> None:
        """Reopens a warm start that was about to end. Stage 6 stays stage 6, however far back it goes."""
        if not self.workers:
            self.warm_end = None


@dataclass(frozen=True)
class BestModel:
    """The snapshot that did best on dev."""

    step: int
    loss: float
    error: float


@dataclass
class Snapshots:
    """The weights that were stored at the ends of epochs and are still needed, by their steps."""

    steps: list[int] = field(default_factory=list)  # of the last epochs, for the final mean
    best: BestModel | None = None

    def add(self, step: int, score: DevScore, keep: int) -> None:
        """Lists a new snapshot, keeps the last `keep`, and notes whether it is the best so far."""
        self.steps = [*self.steps, step][-keep:]
        is_best = not self.best or (score.error, score.loss) < (self.best.error, self.best.loss)
        if is_best and math.isfinite(score.loss):
            self.best = BestModel(step, score.loss, score.error)

    def needed(self) -> list[int]:
        """Returns the steps of the snapshots that must stay on disk."""
        return [*self.steps, self.best.step] if self.best else self.steps

    def rewind(self, then: "Snapshots") -> None:
        """Keeps the abandoned epochs out of the final mean. The best model stays the best."""
        self.steps = [step for step in self.steps if step in then.steps]


@dataclass
class RateChoice:
    """Whether the guards hold each group of weights to the rate that the model names as safe."""

    is_safe: bool = False

    def rewind(self, _then: "RateChoice") -> None:
        """Changes nothing, since a rollback keeps the cuts of the rate."""


class Action(Label):
    """Something that the guards do, as a key of the `counts` of the summary event."""

    ROLLBACK = "rollback"
    UNDO = "undo"
    SKIP = "skip"
    REDONE = "redone"
    QUARANTINE = "quarantine"
    PRECISION = "precision"
    MEMORY = "memory"
    EXCLUDE_WORKER = "exclude_worker"
    REJECT_ROUND = "reject_round"
    CLIPPED = "clipped"
    CAPPED = "capped"
    NOT_LEARNING = "not_learning"  # a rollback for that cause


@dataclass
class Tally:
    """How often the guards took each action. `Progress` counts rollbacks, and `Quarantine` its items."""

    counts: dict[Action, int] = field(default_factory=dict)

    def add(self, actions: Iterable[Action]) -> None:
        for action in actions:
            self.counts[action] = self.counts.get(action, 0) + 1

    def rewind(self, _then: "Tally") -> None:
        """Changes nothing, since the summary covers abandoned steps too."""


@dataclass(frozen=True)
class RunState(GuardState):
    """All parts of the state. To add one, add a field: a dataclass with a method `rewind(then)`."""

    progress: Progress = field(default_factory=Progress)
    phase: Phase = field(default_factory=Phase)
    snapshots: Snapshots = field(default_factory=Snapshots)
    tally: Tally = field(default_factory=Tally)
    dev_watch: DevWatch = field(default_factory=DevWatch)
    round_judge: RoundJudge = field(default_factory=RoundJudge)
    rate_choice: RateChoice = field(default_factory=RateChoice)

    @classmethod
    def at_start(cls, chance_loss: float) -> "RunState":
        return cls(supervisor=Supervisor(History(unit=chance_loss)))

    def take_up(self, then: "RunState") -> None:
        super().take_up(then)
        self.progress.take_up(then.progress)
        self.snapshots.rewind(then.snapshots)
        self.dev_watch.rewind(then.dev_watch)
        self.round_judge.rewind(then.round_judge)
        self.rate_choice.is_safe = then.rate_choice.is_safe

    def counts(self) -> dict[Action, int]:
        """Returns all that the guards have done, for the summary."""
        counts, rollbacks, quarantined = (
            dict(self.tally.counts),
            self.progress.rollbacks,
            self.quarantine.names(),
        )
        if quarantined or rollbacks:  # which may have released them all
            counts[Action.QUARANTINE] = len(quarantined)
        if rollbacks:
            counts[Action.ROLLBACK] = rollbacks
        return counts
