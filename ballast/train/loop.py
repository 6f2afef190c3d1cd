"""The training loop. One worker or many, it is the same loop: a round is a step, or `period` of them."""

import math
import signal
from collections.abc import Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from ballast.config.schema import Config
from ballast.data.batches.sampler import PlannedBatch, Sampler
from ballast.errors import Stopped, some_of
from ballast.guards.run.detectors import Alarm
from ballast.parallel.group import WorkerGroup
from ballast.storage.events import Record, event
from ballast.system.signals import STOP_SIGNALS
from ballast.train.evaluation import Evaluator
from ballast.train.exchange import Exchange, Round
from ballast.train.inputs import Inputs
from ballast.train.recovery.rollback import Recovery
from ballast.train.reporting import Reporter
from ballast.train.state.checkpoints import RunState
from ballast.train.state.saver import Saver
from ballast.train.worker import Worker

_ROUNDING = 1e-9


class Trainer:
    """Every worker runs this with the same `state`, and decides only on what all have gathered."""

    def __init__(
        self, config: Config, exp: Path, inputs: Inputs, worker: Worker, group: WorkerGroup, state: RunState
    ) -> None:
        self.config, self.exp, self.inputs = config, exp, inputs
        self.worker, self.group, self.state = worker, group, state
        self.period = config.parallel.period if group.size > 1 and not worker.shares_gradients else 1
        self._is_warm_start = state.warm_end is None
        self._end_epochs = config.train.epochs * (config.parallel.warm_share if self._is_warm_start else 1)
        self.evaluator = Evaluator(worker, inputs.dev, config.train.batch_seconds, group)
        self._saver = Saver(exp, group, config.train.keep_checkpoints)
        self.recovery = Recovery(config, exp, inputs, worker, group, state, self._saver, self._publish)
        self._sampler = self._new_sampler()
        self._exchange = Exchange(config, inputs, worker, group, state)
        self._reporter = Reporter(exp, state, self._end_epochs) if group.is_leader else None
        self._signalled = False
        self._old_handlers = {n: signal.signal(n, self._note_signal) for n in STOP_SIGNALS}
        worker.model.register_forward_pre_hook(lambda *_: group.heartbeat.beat())

    def run(self) -> None:
        """Trains to the end of the current phase."""
        state, train, recovery = self.state, self.config.train, self.recovery
        self._exchange.restart()
        recovery.secure(before_checkpoint=False)
        while batches := self._next_round():
            step_before, epoch_before = state.step, state.position.epoch
            outcome = self._train_round(batches)
            if self._reporter and _crossed(train.log_every, step_before, state.step):
                self._reporter.metrics(state)

            epoch_ended = state.position.epoch > epoch_before
            stopping = any(report.wants_to_stop for report in outcome.reports)
            saving = epoch_ended or stopping or _crossed(train.checkpoint_every, step_before, state.step)
            alarm = (
                outcome.alarm
                or recovery.observe(outcome.reports)
                or (self._end_epoch() if epoch_ended else None)
                or recovery.secure(before_checkpoint=saving or not self._next_round())
            )
            if alarm:
                self._roll_back(alarm)
            if self._is_warm_start and not self._next_round():
                break  # its last checkpoint must say that the warm start is over
            if saving or alarm:
                self._save()
            if stopping:
                self._saver.finish()
                self.report("stop", "stopped by a signal, with a checkpoint")
                raise Stopped(f"stopped at step {state.step}; run the same command to resume.")
        if self._is_warm_start:
            self._end_warm_start()
        self._saver.finish()
        if self._reporter:
            self._reporter.metrics(state)

    def report(self, kind: str, message: str, **details: Any) -> None:
        self._publish(event(self.state.step, kind, message, **details))

    def close(self) -> None:
        self._saver.close()
        self.worker.loader.close()
        if self._reporter:
            self._reporter.close()
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)

    def _new_sampler(self) -> Sampler:
        data, train, reshuffles = self.inputs.train, self.config.train, self.state.reshuffles
        return Sampler(
            data.frames, data.utterance_of, train.batch_seconds, train.seed, reshuffles, train.compile
        )

    def _next_round(self) -> list[PlannedBatch]:
        """Rounds run on across the ends of epochs, so only the last of a phase is short."""
        if self._is_warm_start and self.state.warm_end:
            return []
        size = self.period * self.group.size * self.config.train.accumulate
        stream = self._sampler.stream(self.state.position)
        return list(islice(takewhile(lambda b: b.epochs_after <= self._end_epochs + _ROUNDING, stream), size))

    def _train_round(self, batches: Sequence[PlannedBatch]) -> Round:
        state, recovery = self.state, self.recovery
        later = self._sampler.stream(batches[-1].next_position)
        mine = self.worker.train_on(batches, later, state.step + 1, recovery.supervisor, recovery.quarantine)
        mine.wants_to_stop = self._signalled
        state.step += math.ceil(len(batches) / (self.group.size * self.config.train.accumulate))
        outcome = self._exchange.finish_round(mine, state.step, recovery.supervisor.age)
        self._saver.poll()
        if any(report.left_out for report in outcome.reports):
            self._saver.finish()  # for the restore point
        if outcome.spoilt_my_optimizer:
            self.worker.reset_optimizer(recovery.last_restore_point())

        reports = outcome.reports
        if self._reporter:
            self._reporter.add_round(reports, batches[-1].epochs_after - state.epochs_seen)
        state.position, state.epochs_seen = batches[-1].next_position, batches[-1].epochs_after
        state.updates += sum(report.updates for report in reports if not report.left_out)
        of_steps = sorted((e for report in reports for e in report.events), key=lambda e: e["step"])
        for record in of_steps + outcome.events:
            self._publish(record)
        recovery.count(
            [word for report in reports for word in report.tally] + [e["kind"] for e in outcome.events]
        )
        return outcome

    def _end_epoch(self) -> Alarm | None:
        state, score = self.state, self.evaluator.score()
        message, details = (
            f"epoch {state.position.epoch}: {score}",
            {"loss": score.loss, "error": score.error},
        )
        if score.non_finite and math.isfinite(score.loss):
            message += f"; the loss leaves out {some_of(score.non_finite)}, for which it is not finite"
        self.report("dev", message, epoch=state.position.epoch, utts=score.non_finite, **details)
        if alarm := self.recovery.judge(score, self.evaluator):
            return alarm
        state.snapshots = [*state.snapshots, state.step][-self.config.train.combine_last :]
        is_best = not state.best or (score.error, score.loss) < (state.best["error"], state.best["loss"])
        if is_best and math.isfinite(score.loss):
            state.best = {"step": state.step, **details}
        self._saver.snapshot(state.step, self.worker.model.state_dict())
        goal = self.config.parallel.warm_dev_error
        if self._is_warm_start and goal is not None and score.error <= goal:
            state.warm_end = f"the dev token error, {score.error:.1f}%, met parallel.warm_dev_error={goal:g}"
        return None

    def _roll_back(self, alarm: Alarm) -> None:
        if self._reporter:
            self._reporter.metrics(self.state)  # so that no line mixes the steps before and after
        self.recovery.roll_back(alarm)
        self._sampler = self._new_sampler()
        self._exchange.restart()
        if self._is_warm_start:
            self.state.warm_end = None

    def _end_warm_start(self) -> None:
        state = self.state
        state.warm_end = (
            state.warm_end or f"it reached parallel.warm_share={self.config.parallel.warm_share:g}"
        )
        state.warm_epochs = state.epochs_seen
        self._save()
        self._saver.finish()
        self.report("warm_start_end", f"the warm start is over: {state.warm_end}")

    def _save(self) -> None:
        self.recovery.store_state()
        self._saver.checkpoint(self.state, self.worker.stored())

    def _publish(self, record: Record) -> None:
        if self._reporter:
            self._reporter.event(record)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True


def _crossed(interval: int, before: int, now: int) -> bool:
    return interval > 0 and now // interval > before // interval
