"""The end of a round: judges the workers, merges their work, and checks what came of it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from ballast.config.schema import Config
from ballast.guards.run.detectors import Alarm
from ballast.guards.run.rounds import Contribution, RoundJudge, is_worse
from ballast.parallel.averaging import Averager, average_gradients, copy_from
from ballast.parallel.group import WorkerGroup
from ballast.storage.events import Record, event
from ballast.train.evaluation import Evaluator, sample_of
from ballast.train.inputs import Inputs
from ballast.train.state.checkpoints import RunState
from ballast.train.worker import Worker, WorkReport


@dataclass
class Round:
    reports: list[WorkReport]
    events: list[Record] = field(default_factory=list)
    alarm: Alarm | None = None
    spoilt_my_optimizer: bool = False


class Exchange:
    """Every worker makes the same calls here, since each decision rests on numbers that all have gathered."""

    def __init__(
        self, config: Config, inputs: Inputs, worker: Worker, group: WorkerGroup, state: RunState
    ) -> None:
        self._worker, self._group, self._state = worker, group, state
        self._is_guarded, self._unit = config.guards.enabled, math.log(len(inputs.lang.tokens))
        self._averager = Averager(worker.model, group, config.parallel.method) if group.size > 1 else None
        seconds = config.train.batch_seconds
        sample = sample_of(inputs.dev, seconds)
        self._probe = Evaluator(worker, sample, seconds / group.size, group)
        self._own_probe = Evaluator(worker, sample, seconds, WorkerGroup())
        self._shared_loss = math.nan

    def restart(self) -> None:
        """For when all workers have loaded the same model."""
        if self._averager:
            self._averager.commit()
            if self._is_guarded and not self._worker.shares_gradients:
                self._shared_loss = self._probe.score().loss

    def finish_round(self, mine: WorkReport, step: int, age: int) -> Round:
        averager, worker = self._averager, self._worker
        if averager is None:
            return Round([mine])
        mine.update_size = averager.collect() + mine.grad_norms * worker.shares_gradients
        reports = [WorkReport.from_json(fields) for fields in self._group.gather(asdict(mine))]
        judge, work = RoundJudge(**self._state.round_judge), dict(enumerate(map(_contribution, reports)))
        bad = judge.find_bad(work, self._unit, worker.shares_gradients) if self._is_guarded else {}
        if worker.shares_gradients:
            self._merge_gradients(averager, reports, bad)
        else:
            self._merge_models(averager, reports, bad)
        averager.commit()

        for rank in bad:
            reports[rank].left_out = True
        outcome = Round(reports, spoilt_my_optimizer=self._group.rank in bad and not worker.shares_gradients)
        if bad and not any(report.updates for report in reports if not report.left_out):
            why = "; ".join(f"worker {rank}: {reason}" for rank, reason in sorted(bad.items()))
            outcome.events = [event(step, "reject_round", f"rejected a round ({why})", workers=sorted(bad))]
            if not judge.may_reject():
                module = next((r.module for report in reports for r in report.readings if r.module), None)
                outcome.alarm = Alarm("rounds", f"round after round was rejected ({why})", age - 1, module)
        else:
            judge.accept({rank: part for rank, part in work.items() if self._is_guarded and rank not in bad})
            outcome.events = [
                event(step, "exclude_worker", f"left worker {rank} out and reset it: {reason}", worker=rank)
                for rank, reason in sorted(bad.items())
            ]
        self._state.round_judge = asdict(judge)
        return outcome

    def _merge_models(self, averager: Averager, reports: Sequence[WorkReport], bad: dict[int, str]) -> None:
        """Adds to `bad` the workers that turn out to spoil the average, which may be all."""
        before, has_looked = self._shared_loss, False
        while True:
            averager.load_average(self._share(reports, bad))
            self._state.bytes_exchanged += averager.size_in_bytes
            rest = [rank for rank in range(len(reports)) if rank not in bad]
            if not (self._is_guarded and rest):
                return
            loss = self._probe.score().loss
            if not is_worse(loss, before, self._unit):
                self._shared_loss = loss
                return
            # Damage from a round's last step shows in no training loss, so each model is tried alone.
            averager.load_own()
            own = self._group.gather(self._own_probe.score().loss)
            guilty = {
                rank: own[rank] for rank in rest if not has_looked and is_worse(own[rank], before, self._unit)
            }
            change = f"raises the loss on a sample of the dev set from {before:.3g} to"
            bad |= {rank: f"its model {change} {value:.3g}" for rank, value in guilty.items()}
            if not guilty:
                bad |= dict.fromkeys(rest, f"the average {change} {loss:.3g}")
            has_looked = True

    def _merge_gradients(
        self, averager: Averager, reports: Sequence[WorkReport], bad: dict[int, str]
    ) -> None:
        weights = [weight for weight in self._worker.model.parameters() if weight.requires_grad]
        sound = [rank for rank, report in enumerate(reports) if report.updates and rank not in bad]
        share = self._share(reports, bad)
        averager.load_average(share)
        if not sound:
            return
        if bad:
            copy_from(sound[0], weights, self._group)
        self._state.bytes_exchanged += averager.size_in_bytes + average_gradients(weights, self._group, share)
        change = self._worker.apply_gradients()
        for report in reports:
            report.readings = [replace(reading, change=change) for reading in report.readings]

    def _share(self, reports: Sequence[WorkReport], bad: dict[int, str]) -> float:
        """This worker's weight in the average, by the steps that it applied."""
        steps = [report.updates * (rank not in bad) for rank, report in enumerate(reports)]
        return steps[self._group.rank] / max(1, sum(steps))


def _contribution(report: WorkReport) -> Contribution:
    return Contribution(
        report.update_size, report.loss / report.tokens if report.updates else None, report.failures
    )
