"""The guards of the run, for the trainer: the rollback engine, with the checks that need a dev set."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.detectors import StepStats
from ballast.guards.run.dev_watch import DevScore
from ballast.guards.run.engine import RollbackEngine
from ballast.guards.step.results import StepEvent
from ballast.storage.events import Details, EventKind, RunEvent
from ballast.train.evaluation import Evaluator
from ballast.train.recovery.base import Recovery
from ballast.train.recovery.diagnosis import likely_cause, summarise
from ballast.train.recovery.disk_store import DiskStore
from ballast.train.recovery.safe_rates import SafeRates
from ballast.train.state import checkpoints
from ballast.train.state.incidents import INCIDENTS_FOLDER
from ballast.train.state.run_state import Action, BestModel, RunState
from ballast.train.state.saver import Saver
from ballast.train.worker import Setup, Worker, WorkReport

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_QUARANTINED = 0.25  # of the utterances


class GuardedRecovery(Recovery):
    """Shows each step and dev check to the detectors, and answers their alarms with rollbacks."""

    def __init__(
        self, setup: Setup, worker: Worker, state: RunState, saver: Saver, publish: Callable[[RunEvent], None]
    ) -> None:
        super().__init__(setup, worker, state, saver, publish)
        self._supervisor = supervisor = state.supervisor
        # A finished run has no restore points left, and may be given more epochs.
        present = setup.group.gather(checkpoints.restore_point_steps(setup.exp))[0]
        supervisor.restore_points = [point for point in supervisor.restore_points if point.step in present]
        if not supervisor.restore_points:
            supervisor.forget_restore_points()
        self._utterances = len(np.unique(setup.inputs.train.utterance_of))
        store = DiskStore(setup, worker, state, saver)
        self._engine = RollbackEngine(state, store, worker.stepper.layers, self._pass_on, setup.group.gather)
        self._safe_rates = SafeRates(worker.optimization, state)

    def check_round(self, reports: Sequence[WorkReport]) -> Alarm | None:
        # A worker that is itself at fault blames sound utterances.
        sound = [report for report in reports if not report.left_out]
        self._blame([utt for report in sound for utt in report.culprits])
        for of_workers in zip_longest(*(report.stats for report in sound)):
            if alarm := self._engine.observe(_typical([stats for stats in of_workers if stats])):
                return alarm
        if suspicion := self._safe_rates.suspicion(self._share_done):
            self._engine.examiner.suspect(suspicion)
        return self._engine.examiner.proceed()

    def check_dev(self, score: DevScore, evaluator: Evaluator) -> Alarm | None:
        watch, history, examiner = self._state.dev_watch, self._supervisor.history, self._engine.examiner
        if alarm := watch.look_for_damage(score, history):
            if not math.isfinite(score.loss):
                return alarm
            # Batch norm's running statistics can spoil one dev check of a sound model.
            examiner.suspect(alarm)
            return examiner.proceed()
        if not self._config.optim.lr:
            return None
        alarm = watch.look_for_learning(evaluator.swap_gap, history, self._share_done, self._warn_of)
        if alarm and alarm.cause is Cause.RATE_TOO_LOW and self._supervisor.rate.is_cut:
            self._lift_cuts(alarm)
            return None
        return alarm

    def save_restore_point(self, before_checkpoint: bool) -> Alarm | None:
        state = self._state
        return self._engine.save_restore_point(state.progress.step, before_checkpoint, state.dev_watch.age)

    def roll_back(self, alarm: Alarm) -> None:
        state = self._state
        self._saver.finish()
        has_incident = self._group.is_leader and alarm.cause is not Cause.NO_HELP
        incident = self._worker.capture(self._supervisor) if has_incident else None
        lower_rate = None
        if self._safe_rates.are_remedy_for(alarm):
            alarm, lower_rate = self._safe_rates.with_early_onset(alarm), self._safe_rates.fall_back
        response = self._engine.respond(alarm, state.progress.step, self._is_hopeless(alarm), lower_rate)
        if response.kind is EventKind.GIVE_UP or response.step is None:
            self.give_up(response.alarm, incident)
        if response.kind is EventKind.UNDO:
            state.tally.add([Action.UNDO])
        elif alarm.cause is Cause.NOT_LEARNING:
            state.tally.add([Action.NOT_LEARNING])
        details: Details = {"to_step": response.step, "cause": alarm.cause, "module": response.alarm.module}
        self._publish_with(
            incident, RunEvent.of(state.progress.step, response.kind, response.message, **details)
        )

    def fallback(self) -> BestModel | None:
        return self._state.snapshots.best

    def summarise(self) -> None:
        state, folder = self._state, self._exp / INCIDENTS_FOLDER
        message = summarise(state.counts(), state.progress.step)
        if folder.exists():
            message += f"; `ballast replay` repeats the incidents in {folder}"
        counts = {action.value: count for action, count in state.counts().items()}
        self._report(EventKind.SUMMARY, message, counts=counts, utts=state.quarantine.names())

    @property
    def _share_done(self) -> float:
        return self._state.progress.epochs_seen / self._config.train.epochs

    def _is_hopeless(self, alarm: Alarm) -> bool:
        """Returns whether a lower rate cannot help. A run that does not learn gets one try at it."""
        if alarm.cause is Cause.NOT_LEARNING:
            return Action.NOT_LEARNING in self._state.tally.counts
        return alarm.cause is Cause.RATE_TOO_LOW

    def _lift_cuts(self, alarm: Alarm) -> None:
        """Undoes the guards' own cuts of a rate that has proved too low, unless those are its last try."""
        if Action.NOT_LEARNING not in self._state.tally.counts:
            rate, age = self._supervisor.rate, self._supervisor.age
            message = f"{alarm.evidence}; undid the guards' cut of the peak rate to {rate.highest(age):.2g}"
            rate.lift_ceiling()
            rate.limit = None
            self._pass_on(StepEvent(EventKind.UNDO, message))

    def _blame(self, utts: list[str]) -> None:
        if self._engine.blame(utts):
            count = len(self._state.quarantine.names())
            if count > max(1, _MOST_QUARANTINED * self._utterances):
                evidence = f"{count} of {self._utterances} utterances are in quarantine"
                self.give_up(Alarm(Cause.QUARANTINE, evidence, 0))

    def _warn_of(self, alarm: Alarm) -> None:
        self._report(
            EventKind.NOT_LEARNING,
            f"{alarm.evidence}; {likely_cause(alarm, self._config, self._supervisor.rate.lowest)}",
        )

    def _pass_on(self, event: StepEvent) -> None:
        if event.kind is EventKind.UNDO:
            self._state.tally.add([Action.UNDO])
        details: Details = {"utts": event.ids} if event.ids else {}
        self._report(event.kind, event.message, **details)

    def _report(self, kind: EventKind, message: str, **details: "Unpack[Details]") -> None:
        self._publish(RunEvent.of(self._state.progress.step, kind, message, **details))


def _typical(of_workers: Sequence[StepStats]) -> StepStats:
    """Picks the numbers of the worker with the median loss, for a step that several took."""
    applied = sorted((stats for stats in of_workers if stats.applied), key=lambda stats: stats.loss)
    return applied[(len(applied) - 1) // 2] if applied else of_workers[0]
