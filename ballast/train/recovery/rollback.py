"""The guards of the run, for the trainer: restore points on disk, quarantine and rollbacks."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from ballast.errors import some_of
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.blame import blame_layer
from ballast.guards.run.detectors import StepStats
from ballast.guards.run.dev_watch import DevScore
from ballast.storage.events import Details, EventKind, RunEvent
from ballast.storage.records import from_json
from ballast.train.evaluation import Evaluator
from ballast.train.recovery.base import Recovery
from ballast.train.recovery.diagnosis import likely_cause, summarise
from ballast.train.state import checkpoints
from ballast.train.state.checkpoints import Checkpoint
from ballast.train.state.incidents import INCIDENTS_FOLDER
from ballast.train.state.run_state import Action, RunState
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
        self._utterances = len(np.unique(setup.inputs.train.utterance_of))

    def check_round(self, reports: Sequence[WorkReport]) -> Alarm | None:
        # A worker that is itself at fault blames sound utterances.
        sound = [report for report in reports if not report.left_out]
        self._blame([utt for report in sound for utt in report.culprits])
        for of_workers in zip_longest(*(report.stats for report in sound)):
            stats = _typical([stats for stats in of_workers if stats])
            if alarm := self._supervisor.observe(stats, lambda text: self._report(EventKind.RATE, text)):
                return alarm
        return None

    def check_dev(self, score: DevScore, evaluator: Evaluator) -> Alarm | None:
        watch, history = self._state.dev_watch, self._supervisor.history
        if (alarm := watch.look_for_damage(score, history)) or not self._config.optim.lr:
            return alarm
        share = self._state.progress.epochs_seen / self._config.train.epochs
        return watch.look_for_learning(evaluator.swap_gap, history, share, self._warn_of)

    def save_restore_point(self, before_checkpoint: bool) -> Alarm | None:
        supervisor, is_due = self._supervisor, self._supervisor.restore_point_is_due()
        if supervisor.restore_points and (is_due or before_checkpoint):
            damage = self._worker.stepper.layers.inspect(remember=is_due)
            alarms = self._group.gather(damage and asdict(supervisor.damage_alarm(damage)))
            if found := next(filter(None, alarms), None):
                return from_json(Alarm, found)
        if is_due:
            supervisor.add_restore_point(self._state.progress.step, checked_at=self._state.dev_watch.age)
            self._saver.restore_point(self._state, self._worker.state())
        return None

    def roll_back(self, alarm: Alarm) -> None:
        state, supervisor, worker = self._state, self._supervisor, self._worker
        self._saver.finish()
        incident = worker.capture(supervisor) if self._group.is_leader else None
        point, now = self._restore_point_for(alarm), worker.stepper.layers.norms()
        if point is None:
            evidence = f"{alarm.evidence}, and every restore point is damaged"
            self.give_up(replace(alarm, evidence=evidence), incident)
        worker.rewind(point)
        alarm = blame_layer(alarm, worker.stepper.layers.norms(), now)
        if self._is_hopeless(alarm) or not supervisor.may_roll_back():
            self.give_up(alarm, incident)

        outcome = supervisor.lower_rate(alarm) + state.quarantine.describe_release(point.state.quarantine)
        state.rewind(point.state)
        if alarm.cause is Cause.NOT_LEARNING:
            state.tally.add([Action.NOT_LEARNING])
        step = point.state.progress.step
        message = f"{alarm.evidence}; went back to step {step}, changed the order of the data, and {outcome}"
        details: Details = {"to_step": step, "cause": alarm.cause, "module": alarm.module}
        self._publish_with(incident, RunEvent.of(state.progress.step, EventKind.ROLLBACK, message, **details))

    def summarise(self) -> None:
        state, folder = self._state, self._exp / INCIDENTS_FOLDER
        message = summarise(state.counts(), state.progress.step)
        if folder.exists():
            message += f"; `ballast replay` repeats the incidents in {folder}"
        counts = {action.value: count for action, count in state.counts().items()}
        self._report(EventKind.SUMMARY, message, counts=counts, utts=state.quarantine.names())

    def _is_hopeless(self, alarm: Alarm) -> bool:
        """Returns whether a lower rate cannot help. A run that does not learn gets one try at it."""
        if alarm.cause is Cause.NOT_LEARNING:
            return Action.NOT_LEARNING in self._state.tally.counts
        return alarm.cause is Cause.RATE_TOO_LOW

    def _blame(self, utts: list[str]) -> None:
        quarantine = self._state.quarantine
        if banned := quarantine.blame(utts):
            self._report(
                EventKind.QUARANTINE, f"quarantined {some_of(banned)} after a second failure", utts=banned
            )
            if (count := len(quarantine.names())) > max(1, _MOST_QUARANTINED * self._utterances):
                evidence = f"{count} of {self._utterances} utterances are in quarantine"
                self.give_up(Alarm(Cause.QUARANTINE, evidence, 0))

    def _warn_of(self, alarm: Alarm) -> None:
        self._report(
            EventKind.NOT_LEARNING, f"{alarm.evidence}; {likely_cause(alarm, self._config, 0, False)}"
        )

    def _restore_point_for(self, alarm: Alarm) -> Checkpoint | None:
        """Returns the best restore point for `alarm` that every worker can read."""
        for step in self._supervisor.choices(alarm):
            point = checkpoints.open_restore_point(self._exp, step)
            if all(self._group.gather(point is not None)):
                return point
            message = f"the restore point of step {step} is damaged; using the one before"
            self._report(EventKind.CHECKPOINT_DAMAGED, message)
        return None

    def _report(self, kind: EventKind, message: str, **details: "Unpack[Details]") -> None:
        self._publish(RunEvent.of(self._state.progress.step, kind, message, **details))


def _typical(of_workers: Sequence[StepStats]) -> StepStats:
    """Picks the numbers of the worker with the median loss, for a step that several took."""
    applied = sorted((stats for stats in of_workers if stats.applied), key=lambda stats: stats.loss)
    return applied[(len(applied) - 1) // 2] if applied else of_workers[0]
