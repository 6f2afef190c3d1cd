"""The checks at the end of a round: of each worker's contribution, and of the average that they make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.rounds import Contribution, Limits, is_worse
from ballast.parallel.averaging import Averager
from ballast.parallel.group import WorkerGroup
from ballast.storage.events import EventKind, RunEvent
from ballast.train.evaluation import Evaluator, sample_of
from ballast.train.state.run_state import RunState
from ballast.train.worker import Setup, WorkReport


class RoundChecks:
    """The checks of a run without guards, which accept everything. Bad workers are reasons by rank."""

    def __init__(self, setup: Setup, state: RunState) -> None:
        self._setup, self._state = setup, state

    def note_shared_model(self) -> None:
        """Measures the model that all workers hold, for the next average to be compared with."""

    def find_bad(self, reports: Sequence[WorkReport], limits: Limits) -> dict[int, str]:
        """Returns the workers whose own numbers rule them out."""
        return {}

    def find_spoilers(
        self, averager: Averager, included: Sequence[int], is_first_try: bool
    ) -> dict[int, str]:
        """With the average of the `included` loaded, returns those that spoil it.

        It may load another model.
        """
        return {}

    def conclude(
        self, reports: Sequence[WorkReport], bad: Mapping[int, str], step: int
    ) -> tuple[list[RunEvent], Alarm | None]:
        """Returns the events of a round that has been merged, and an alarm if too many were rejected."""
        return [], None


class GuardedRoundChecks(RoundChecks):
    """Compares each worker with its peers, and each average with the last, on a sample of the dev set.

    All workers wait for that, so an average first meets a small sample, and the full one only if it fails.
    """

    def __init__(self, setup: Setup, state: RunState) -> None:
        super().__init__(setup, state)
        seconds = setup.config.train.batch_seconds
        sample = sample_of(setup.inputs.dev, seconds)
        self._together = Evaluator(setup, sample, seconds / setup.group.size)
        self._quick = Evaluator(setup, sample_of(sample, seconds / 4, 2), seconds / 4 / setup.group.size)
        self._alone = Evaluator(replace(setup, group=WorkerGroup()), sample, seconds)
        self._shared_loss = math.nan  # on the small sample

    def note_shared_model(self) -> None:
        self._shared_loss = self._quick.score().loss

    def find_bad(self, reports: Sequence[WorkReport], limits: Limits) -> dict[int, str]:
        work = dict(enumerate(map(_contribution, reports)))
        return self._state.round_judge.find_bad(work, self._setup.inputs.chance_loss, limits)

    def find_spoilers(
        self, averager: Averager, included: Sequence[int], is_first_try: bool
    ) -> dict[int, str]:
        unit, quick_loss = self._setup.inputs.chance_loss, self._quick.score().loss
        is_suspect = not math.isfinite(self._shared_loss) or is_worse(quick_loss, self._shared_loss, unit)
        spoilers = self._examine(averager, included, is_first_try) if is_suspect else {}
        if not spoilers:
            self._shared_loss = quick_loss
        return spoilers

    def _examine(self, averager: Averager, included: Sequence[int], is_first_try: bool) -> dict[int, str]:
        unit, loss = self._setup.inputs.chance_loss, self._together.score().loss
        with averager.shared_loaded():
            before = self._together.score().loss
        if not is_worse(loss, before, unit):
            return {}
        # Damage from a round's last step shows in no training loss, so each model is tried alone.
        averager.load_own()
        own = self._setup.group.gather(self._alone.score().loss)
        change = f"raises the loss on a sample of the dev set from {before:.3g} to"
        guilty = [rank for rank in included if is_first_try and is_worse(own[rank], before, unit)]
        if not guilty:
            return dict.fromkeys(included, f"the average {change} {loss:.3g}")
        return {rank: f"its model {change} {own[rank]:.3g}" for rank in guilty}

    def conclude(
        self, reports: Sequence[WorkReport], bad: Mapping[int, str], step: int
    ) -> tuple[list[RunEvent], Alarm | None]:
        judge, reasons = self._state.round_judge, sorted(bad.items())
        sound = {rank: report for rank, report in enumerate(reports) if rank not in bad}
        if not bad or any(report.updates for report in sound.values()):
            judge.accept({rank: _contribution(report) for rank, report in sound.items()})
            kind = EventKind.EXCLUDE_WORKER
            return [
                RunEvent.of(step, kind, f"left worker {rank} out and reset it: {reason}", worker=rank)
                for rank, reason in reasons
            ], None
        why = "; ".join(f"worker {rank}: {reason}" for rank, reason in reasons)
        events = [RunEvent.of(step, EventKind.REJECT_ROUND, f"rejected a round ({why})", workers=sorted(bad))]
        if judge.count_rejection():
            return events, None
        module = next((stats.module for report in reports for stats in report.stats if stats.module), None)
        evidence = f"round after round was rejected ({why})"
        return events, Alarm(Cause.ROUNDS, evidence, self._state.supervisor.age - 1, module)


def _contribution(report: WorkReport) -> Contribution:
    loss = report.loss / report.tokens if report.updates else None
    return Contribution(report.contribution_size, loss, report.failures)
