"""The end of a round, at which the workers merge their models or their gradients."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean

from ballast.config.schema import ParallelConfig
from ballast.guards.run.alarms import Alarm
from ballast.guards.run.rounds import OF_GRADIENTS, OF_UPDATES
from ballast.parallel.averaging import Averager, average_gradients, copy_from
from ballast.parallel.group import node_count
from ballast.storage.events import RunEvent
from ballast.storage.records import from_json
from ballast.train.recovery.round_checks import RoundChecks
from ballast.train.state.frozen import FrozenWeights
from ballast.train.worker import GradientWorker, Setup, Worker, WorkReport


@dataclass
class Round:
    """What came of a round. All workers get the same, but for `spoilt_my_optimizer`."""

    reports: list[WorkReport]  # by rank
    bytes_exchanged: int = 0
    spoilt_my_optimizer: bool = False
    events: list[RunEvent] = field(default_factory=list)
    alarm: Alarm | None = None


class Exchange:
    """The exchange of a single worker, which has nothing to merge. Its subclasses are those of several."""

    worker_class = Worker

    def __init__(self, setup: Setup, worker: Worker, checks: RoundChecks) -> None:
        self._setup, self._group, self._worker, self._checks = setup, setup.group, worker, checks

    def describe(self) -> str:
        """Returns the number of workers and how they merge their work, in words."""
        return "one worker"

    def restart(self) -> None:
        """Takes the model as the shared one. Call it when all workers have loaded the same weights."""

    def finish_round(self, mine: WorkReport, step: int) -> Round:
        """Merges the work of a round that ended at `step`. Every worker must call it."""
        return Round([mine])

    def release(self) -> None:
        """Frees all that only training needs, once it is over."""
        self._worker.release()


class _Averaging(Exchange, ABC):
    """What both kinds of averaging share. Each decision rests on numbers that all workers have gathered."""

    _averager: Averager

    def finish_round(self, mine: WorkReport, step: int) -> Round:
        mine.contribution_size = self._measure(mine)
        outcome = Round([from_json(WorkReport, fields) for fields in self._group.gather(asdict(mine))])
        bad = self._merge(outcome)
        self._averager.commit()
        for rank in bad:
            outcome.reports[rank].left_out = True
        outcome.events, outcome.alarm = self._checks.conclude(outcome.reports, bad, step)
        return outcome

    def release(self) -> None:
        self._averager.release()
        super().release()

    @abstractmethod
    def _measure(self, mine: WorkReport) -> float:
        """Returns the norm of this worker's contribution, or NaN if its model is not finite."""

    @abstractmethod
    def _merge(self, outcome: Round) -> dict[int, str]:
        """Leaves the same model on all workers. Returns why each that was left out is bad, by rank."""

    def _describe(self, what: str) -> str:
        where = f" on {node_count()} nodes" if node_count() > 1 else ""
        return f"{self._group.size} workers{where} that average {what} over {self._group.backend}"

    def _share(self, reports: Sequence[WorkReport], bad: dict[int, str]) -> float:
        """Returns this worker's weight in the average, by the steps that it applied."""
        steps = [0 if rank in bad else report.updates for rank, report in enumerate(reports)]
        return steps[self._group.rank] / max(1, sum(steps))


class ModelAveraging(_Averaging):
    """Each worker takes a few steps of its own, and then their models are averaged."""

    def __init__(self, setup: Setup, worker: Worker, checks: RoundChecks) -> None:
        super().__init__(setup, worker, checks)
        self._frozen, evens_out = FrozenWeights(setup.exp), setup.config.parallel.method == "orthogonal"
        self._averager = Averager(worker.model, setup.group, evens_out=evens_out, frozen=self._frozen.tensors)

    def describe(self) -> str:
        return self._describe(f"every {self._worker.period} steps")

    def restart(self) -> None:
        self._averager.restart(self._frozen.unchanged(self._worker.model.state_dict()))
        self._checks.note_shared_model()

    def _measure(self, mine: WorkReport) -> float:
        self._worker.model.zero_grad(set_to_none=True)  # to make room for the change
        return self._averager.collect()

    def _merge(self, outcome: Round) -> dict[int, str]:
        bad, is_first_try = self._checks.find_bad(outcome.reports, OF_UPDATES), True
        while True:
            self._averager.load_average(self._share(outcome.reports, bad))
            outcome.bytes_exchanged += self._averager.size_in_bytes
            included = [rank for rank in range(self._group.size) if rank not in bad]
            spoilers = self._checks.find_spoilers(self._averager, included, is_first_try) if included else {}
            if not spoilers:
                outcome.spoilt_my_optimizer = self._group.rank in bad
                return bad
            bad, is_first_try = bad | spoilers, False


class GradientAveraging(_Averaging):
    """DDP: the workers average their gradients at every step, and all make the same update."""

    worker_class = GradientWorker

    def __init__(self, setup: Setup, worker: Worker, checks: RoundChecks) -> None:
        super().__init__(setup, worker, checks)
        self._averager = Averager(worker.model, setup.group, only_buffers=True)  # the weights never differ

    def describe(self) -> str:
        return self._describe("their gradients")

    def restart(self) -> None:
        self._averager.commit()

    def _measure(self, mine: WorkReport) -> float:
        return self._averager.collect() + mine.grad_norms

    def _merge(self, outcome: Round) -> dict[int, str]:
        reports = outcome.reports
        bad = self._checks.find_bad(reports, OF_GRADIENTS)
        weights = [weight for weight in self._worker.model.parameters() if weight.requires_grad]
        sound = [rank for rank, report in enumerate(reports) if report.updates and rank not in bad]
        share = self._share(reports, bad)
        self._averager.load_average(share)
        if sound:
            if bad:
                copy_from(sound[0], weights, self._group)
            outcome.bytes_exchanged = self._averager.size_in_bytes + average_gradients(
                weights, self._group, share
            )
            update = self._worker.apply_gradients(fmean(reports[rank].stats[-1].loss for rank in sound))
            reports[sound[0]].count_limits(update)  # once, since all workers make the same update
            for report in reports:
                report.add_shared_update(update)
        return bad


def choose_exchange(config: ParallelConfig, workers: int) -> type[Exchange]:
    """Returns the class of exchange: that of a single worker, of model averaging or of DDP.

    This is the one place that decides between them.
    """
    if workers == 1:
        return Exchange
    return GradientAveraging if config.method == "ddp" else ModelAveraging
