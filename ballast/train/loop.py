"""The training loop. One worker or many, it is the same loop: a round is a step, or `period` of them."""

import math
import signal
from collections.abc import Sequence
from itertools import islice, takewhile
from typing import TYPE_CHECKING

from ballast.data.batches.sampler import PlannedBatch, Sampler
from ballast.data.retries import take_retries
from ballast.errors import Stopped, some_of
from ballast.guards.run.alarms import Alarm
from ballast.storage.events import Details, EventKind, RunEvent
from ballast.system.signals import STOP_SIGNALS
from ballast.train.evaluation import Evaluator, sample_of
from ballast.train.exchange import Round, choose_exchange
from ballast.train.readiness import Readiness, longest_warm_share
from ballast.train.recovery.choice import Guards
from ballast.train.reporting import Reporter
from ballast.train.state.checkpoints import Checkpoint
from ballast.train.state.run_state import Action, RunState
from ballast.train.state.saver import Saver
from ballast.train.worker import Setup

if TYPE_CHECKING:
    from typing_extensions import Unpack

_ROUNDING = 1e-9


class Trainer:
    """Trains from a checkpoint, or from the start, to the end of the current phase.

    Every worker runs one, with the same `state`, and decides only on what all have gathered.
    """

    def __init__(self, setup: Setup, guards: Guards, checkpoint: Checkpoint | None) -> None:
        config, group = setup.config, setup.group
        self.setup, self._config, self._group = setup, config, group
        self.state = state = checkpoint.state if checkpoint else RunState.at_start(setup.inputs.chance_loss)
        exchange_class = choose_exchange(config.parallel, group.size)
        self._worker = exchange_class.worker_class(setup, guards.stepper)
        if checkpoint:
            self._worker.resume(checkpoint)
        self._is_warm_start = state.phase.warm_end is None
        end_share = longest_warm_share(config.parallel) if self._is_warm_start else 1
        self._end_epochs, self._readiness = config.train.epochs * end_share, Readiness(setup)
        # It is slow to import, so it comes before the first gather, at which the watchdog's deadline starts.
        self._reporter = Reporter(setup.exp, state.progress, self._end_epochs) if group.is_leader else None
        self.exchange = exchange_class(setup, self._worker, guards.round_checks(setup, state))
        dev, seconds = setup.inputs.dev, config.train.dev_seconds
        dev = sample_of(dev, seconds) if seconds else dev
        self.evaluator = Evaluator(setup, dev, config.train.batch_seconds)
        self._saver = Saver(setup.exp, group, config.train.keep_checkpoints)
        self.recovery = guards.recovery(setup, self._worker, state, self._saver, self._publish)
        self._sampler = self._new_sampler()
        self._signalled = False
        self._old_handlers = {n: signal.signal(n, self._note_signal) for n in STOP_SIGNALS}
        setup.model.register_forward_pre_hook(lambda *_: group.heartbeat.beat())

    def run(self) -> None:
        """Trains to the end of the current phase. Raises Stopped after a signal, and GaveUp if all fails."""
        progress, phase = self.state.progress, self.state.phase
        train, recovery = self._config.train, self.recovery
        self.exchange.restart()
        recovery.save_restore_point(before_checkpoint=False)
        while batches := self._next_round():
            step_before, epoch_before = progress.step, progress.position.epoch
            outcome = self._train_round(batches)
            if _crossed(train.log_every, step_before, progress.step):
                self._write_metrics()

            epoch_ended = progress.position.epoch > epoch_before
            stopping = any(report.wants_to_stop for report in outcome.reports)
            saving = epoch_ended or stopping or _crossed(train.checkpoint_every, step_before, progress.step)
            alarm = (
                outcome.alarm
                or recovery.check_round(outcome.reports)
                or (self._end_epoch() if epoch_ended else None)
            )
            if self._is_warm_start and not alarm:
                phase.warm_end = phase.warm_end or self._readiness.after_step(progress.step)
            alarm = alarm or recovery.save_restore_point(before_checkpoint=saving or not self._next_round())
            if alarm:
                self._roll_back(alarm)
            if self._is_warm_start and not self._next_round():
                break  # its last checkpoint must say that the warm start is over
            if saving or alarm:
                self._save()
            if stopping:
                self._saver.finish()
                self.report(EventKind.STOP, "stopped by a signal, with a checkpoint")
                raise Stopped(f"stopped at step {progress.step}; run the same command to resume.")
        if self._is_warm_start:
            self._end_warm_start()
        self._saver.finish()
        self._write_metrics()
        for event in self._retries(progress.step):  # of the last dev check
            self._publish(event)

    def begin_stage_6(self, description: str) -> None:
        """Records the number of workers, and announces it if it is new.

        `description` is that of the model.
        """
        phase, size = self.state.phase, self._group.size
        if phase.workers != size:
            phase.workers, share = size, phase.warm_epochs / self._config.train.epochs
            how = self.exchange.describe()
            self.report(
                EventKind.PHASE,
                f"{how}, after a warm start of {round(100 * share, 1):g}% of the training: {description}",
                phase="parallel",
                backend=self.setup.objective.criterion.backend,
                workers=size,
                period=self._worker.period,
                warm_share=share,
            )

    def report(self, kind: EventKind, message: str, **details: "Unpack[Details]") -> None:
        """Writes an event at the current step, if this is the leading worker."""
        self._publish(RunEvent.of(self.state.progress.step, kind, message, **details))

    def close(self) -> None:
        self._saver.close()
        self._worker.loader.close()
        if self._reporter:
            self._reporter.close()
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)

    def _new_sampler(self) -> Sampler:
        data, train, reshuffles = self.setup.inputs.train, self._config.train, self.state.progress.reshuffles
        batch_frames = train.batch_seconds * data.front_end.frames_per_second
        return Sampler(data.frames, data.utterance_of, batch_frames, train.seed, reshuffles, train.compile)

    def _next_round(self) -> list[PlannedBatch]:
        """Returns the next round's batches.

        Rounds cross the ends of epochs, so only a phase's last is short.
        """
        if self._is_warm_start and self.state.phase.warm_end:
            return []
        size = self._worker.period * self._group.size * self._config.train.accumulate
        stream = self._sampler.stream(self.state.progress.position)
        return list(islice(takewhile(lambda b: b.epochs_after <= self._end_epochs + _ROUNDING, stream), size))

    def _train_round(self, batches: Sequence[PlannedBatch]) -> Round:
        state, progress = self.state, self.state.progress
        mine = self._worker.train_on(batches, self._sampler.stream(batches[-1].next_position), state)
        mine.wants_to_stop = self._signalled
        steps = math.ceil(len(batches) / (self._group.size * self._config.train.accumulate))
        mine.events += self._retries(progress.step + steps)
        outcome = self.exchange.finish_round(mine, progress.step + steps)
        reports = outcome.reports
        self._saver.poll()
        if any(report.left_out for report in reports):
            self._saver.finish()  # for the restore point
        if outcome.spoilt_my_optimizer:
            self._worker.reset_optimizer(self.recovery.last_restore_point())

        if self._reporter:
            self._reporter.add_round(reports, batches[-1].epochs_after - progress.epochs_seen)
        updates = sum(report.updates for report in reports if not report.left_out)
        progress.advance(steps, batches[-1], updates, outcome.bytes_exchanged)
        of_steps = sorted((event for report in reports for event in report.events), key=lambda e: e.step)
        for event in of_steps + outcome.events:
            self._publish(event)
        state.tally.add(action for report in reports for action in report.actions)
        state.tally.add(Action(event.kind.value) for event in outcome.events)
        return outcome

    def _retries(self, step: int) -> list[RunEvent]:
        """Returns an event for each file that this worker has had to wait for since the last call."""
        return [
            RunEvent.of(step, EventKind.RETRY, str(retry), seconds=retry.seconds, worker=self._group.rank)
            for retry in take_retries()
        ]

    def _end_epoch(self) -> Alarm | None:
        """Scores the model on dev and, unless that raises an alarm, stores it as a snapshot."""
        state, score = self.state, self.evaluator.score()
        step, epoch = state.progress.step, state.progress.position.epoch
        message = f"epoch {epoch}: {score}"
        if score.non_finite and math.isfinite(score.loss):
            message += f"; the loss leaves out {some_of(score.non_finite)}, for which it is not finite"
        self.report(
            EventKind.DEV, message, epoch=epoch, utts=score.non_finite, loss=score.loss, error=score.error
        )
        if alarm := self.recovery.check_dev(score, self.evaluator):
            return alarm
        state.snapshots.add(step, score, keep=self._config.train.combine_last)
        self._saver.snapshot(step, self.setup.model.state_dict())
        if self._is_warm_start:
            state.phase.warm_end = self._readiness.after_epoch(score)
        return None

    def _roll_back(self, alarm: Alarm) -> None:
        self._write_metrics()  # so that no line mixes the steps before and after
        self.recovery.roll_back(alarm)
        self._sampler = self._new_sampler()
        self.exchange.restart()

    def _end_warm_start(self) -> None:
        phase = self.state.phase
        phase.warm_end = phase.warm_end or self._readiness.at_limit()
        phase.warm_epochs = self.state.progress.epochs_seen
        self._save()
        self._saver.finish()
        self.report(EventKind.WARM_START_END, f"the warm start is over: {phase.warm_end}")

    def _save(self) -> None:
        self._saver.checkpoint(self.state, self._worker.state())

    def _write_metrics(self) -> None:
        if self._reporter:
            self._reporter.metrics()

    def _publish(self, event: RunEvent) -> None:
        if self._reporter:
            self._reporter.event(event)

    def _note_signal(self, *_: object) -> None:
        self._signalled = True


def _crossed(interval: int, before: int, now: int) -> bool:
    """Returns whether a multiple of `interval` lies after the step `before`, up to the step `now`."""
    return interval > 0 and now // interval > before // interval
