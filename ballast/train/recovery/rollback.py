"""The guards of the run, for the trainer: restore points on disk, quarantine, rolling back and giving up."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ballast.config.schema import Config
from ballast.data.batches.sampler import Reshuffle
from ballast.errors import GaveUp, InputError, some_of
from ballast.guards.run.detectors import Alarm, StepStats
from ballast.guards.run.dev_watch import DevWatch
from ballast.guards.run.supervisor import Supervisor
from ballast.guards.step.culprits import Quarantine
from ballast.guards.step.layers import explain
from ballast.models.saved import BEST_FOLDER
from ballast.parallel.group import WorkerGroup
from ballast.storage.events import Record, event
from ballast.storage.tensors import load_tensors
from ballast.train.evaluation import DevScore, Evaluator
from ballast.train.inputs import Inputs
from ballast.train.recovery.diagnosis import likely_cause, summarise
from ballast.train.state import checkpoints
from ballast.train.state.checkpoints import Checkpoint, RunState
from ballast.train.state.incidents import INCIDENTS_FOLDER, Incident
from ballast.train.state.saver import Saver
from ballast.train.worker import Worker, WorkReport

_MOST_QUARANTINED = 0.25  # of the utterances


class Recovery:
    """Every worker has one, and all decide alike, on numbers that all have gathered."""

    def __init__(
        self,
        config: Config,
        exp: Path,
        inputs: Inputs,
        worker: Worker,
        group: WorkerGroup,
        state: RunState,
        saver: Saver,
        publish: Callable[[Record], None],
    ) -> None:
        self._config, self._exp, self._inputs = config, exp, inputs
        self._worker, self._group, self._state, self._publish = worker, group, state, publish
        self._saver = saver
        self.quarantine = Quarantine(state.offences)
        self.supervisor = Supervisor(unit=math.log(len(inputs.lang.tokens)))
        if state.supervisor:
            self.supervisor.load_state_dict(state.supervisor)
        self._dev = DevWatch(**state.dev_watch)
        # A finished run has no restore points left, and may be given more epochs.
        present = group.gather(checkpoints.restore_point_steps(exp))[0]
        self.supervisor.snapshots = [point for point in self.supervisor.snapshots if point[0] in present]
        self._utterances = len(np.unique(inputs.train.utterance_of))

    def observe(self, reports: Sequence[WorkReport]) -> Alarm | None:
        # A worker that is itself at fault blames sound utterances.
        sound = [report for report in reports if not report.left_out]
        self._blame([utt for report in sound for utt in report.culprits])
        for readings in zip_longest(*(report.readings for report in sound)):
            reading = _typical([reading for reading in readings if reading])
            if alarm := self.supervisor.observe(reading, lambda text: self._report("rate", text)):
                return alarm
        return None

    def judge(self, score: DevScore, evaluator: Evaluator) -> Alarm | None:
        if not self._config.guards.enabled:
            if math.isnan(score.loss):
                self.give_up(Alarm("unguarded", "the dev loss is not a number", 0))
            return None
        history, share = self.supervisor.history, self._state.epochs_seen / self._config.train.epochs
        if (alarm := self._dev.look_for_damage(score, history)) or not self._config.optim.lr:
            return alarm
        return self._dev.look_for_learning(evaluator.preference, history, share, self._warn_of)

    def secure(self, before_checkpoint: bool) -> Alarm | None:
        """Takes a restore point if one is due. Damaged weights reach neither it nor a checkpoint."""
        supervisor, is_due = self.supervisor, self.supervisor.snapshot_is_due()
        if not (self._config.guards.enabled and (is_due or before_checkpoint)):
            return None
        if supervisor.snapshots:
            damage = self._worker.stepper.layers.inspect(remember=is_due)
            if found := next(
                filter(None, self._group.gather(damage and asdict(supervisor.damage_alarm(damage)))), None
            ):
                return Alarm(**found)
        if is_due:
            supervisor.add_snapshot(self._state.step, checked_at=self._dev.age)
            self.store_state()
            self._saver.restore_point(self._state, self._worker.stored())
        return None

    def last_restore_point(self) -> Checkpoint | None:
        points = (
            checkpoints.open_restore_point(self._exp, step) for step, _ in self.supervisor.snapshots[::-1]
        )
        return next(filter(None, points), None)

    def store_state(self) -> None:
        """Puts what it knows into the run's state, ahead of a save."""
        self._state.supervisor, self._state.dev_watch = self.supervisor.state_dict(), asdict(self._dev)
        self._state.restore_points = [step for step, _ in self.supervisor.snapshots]

    def roll_back(self, alarm: Alarm) -> None:
        """Or gives up, if that has been tried enough."""
        state, supervisor, worker = self._state, self.supervisor, self._worker
        self._saver.finish()
        incident = worker.capture(supervisor) if self._group.is_leader else None
        point, now = self._restore_point_for(alarm), worker.stepper.layers.norms()
        if point is None:
            self.give_up(
                replace(alarm, evidence=f"{alarm.evidence}, and every restore point is damaged"), incident
            )
        worker.restore(point, rank=0, keep_precision=True)
        alarm = explain(alarm, worker.stepper.layers.norms(), now)
        is_hopeless = alarm.cause == "rate_too_low" or (
            alarm.cause == "not_learning" and state.tally.get(alarm.cause)
        )
        if is_hopeless or not supervisor.may_roll_back():
            self.give_up(alarm, incident)

        then = point.state
        outcome = supervisor.roll_back(alarm, then.step, then.supervisor)
        outcome += self.quarantine.wind_back(then.offences)
        state.tally["quarantine"] = len(self.quarantine.names())
        self.count(["rollback", *[alarm.cause] * (alarm.cause == "not_learning")])
        state.position, state.epochs_seen, self._dev = (
            then.position,
            then.epochs_seen,
            DevWatch(**then.dev_watch),
        )
        state.reshuffles = [*then.reshuffles, Reshuffle(*then.position, salt=state.tally["rollback"])]
        state.round_judge = {**then.round_judge, "rejections": 0.0}
        state.snapshots = [step for step in state.snapshots if step <= then.step]
        message = (
            f"{alarm.evidence}; went back to step {then.step}, changed the order of the data, and {outcome}"
        )
        self._report("rollback", message, incident, alarm, to_step=then.step)

    def give_up(self, alarm: Alarm, incident: Incident | None = None) -> NoReturn:
        self._saver.finish()
        rate, rollbacks = self.supervisor.rate, self._state.tally.get("rollback", 0)
        rate_was_tried = rate.limit is not None or rate.strikes > 1
        cause = likely_cause(
            alarm, self._config, rate.highest(self.supervisor.age) or self._config.optim.lr, rate_was_tried
        )
        after = f" after {rollbacks} rollback{'s' * (rollbacks > 1)}" if rollbacks else ""
        message = f"gave up{after}: {alarm.evidence}. Diagnosis: {cause}. {self._keep_best()}"
        self.summarise()
        self._report("give_up", f"{message}Train again in another --exp", incident, alarm)
        self._group.wait_for_all()  # the first to leave ends the others
        raise GaveUp(f"{message}Train again in another --exp.")

    def count(self, words: Sequence[str]) -> None:
        for word in words:
            self._state.tally[word] = self._state.tally.get(word, 0) + 1

    def summarise(self) -> None:
        if self._config.guards.enabled:
            folder = self._exp / INCIDENTS_FOLDER
            where = f"; `ballast replay` repeats the incidents in {folder}" if folder.exists() else ""
            message = summarise(self._state.tally, self._state.step) + where
            self._report("summary", message, counts=self._state.tally, utts=self.quarantine.names())

    def _blame(self, utts: list[str]) -> None:
        if banned := self.quarantine.blame(utts):
            self.count(["quarantine"] * len(banned))
            self._report("quarantine", f"quarantined {some_of(banned)} after a second failure", utts=banned)
            if (count := self._state.tally["quarantine"]) > max(1, _MOST_QUARANTINED * self._utterances):
                self.give_up(
                    Alarm("quarantine", f"{count} of {self._utterances} utterances are in quarantine", 0)
                )

    def _warn_of(self, alarm: Alarm) -> None:
        self._report("not_learning", f"{alarm.evidence}; {likely_cause(alarm, self._config, 0, False)}")

    def _restore_point_for(self, alarm: Alarm) -> Checkpoint | None:
        for step in self.supervisor.choices(alarm):
            point = checkpoints.open_restore_point(self._exp, step)
            if all(self._group.gather(point is not None)):
                return point
            self._report(
                "checkpoint_damaged", f"the restore point of step {step} is damaged; using the one before"
            )
        return None

    def _keep_best(self) -> str:
        """Without a dev check so far, the best that is known is the last restore point."""
        state, folder, weights = self._state, self._exp / BEST_FOLDER, None
        if self._group.is_leader and state.best:
            with suppress(InputError, FileNotFoundError):
                weights = load_tensors(checkpoints.snapshot_path(self._exp, state.best["step"]))
                about = f"step {state.best['step']}, dev token error {state.best['error']:.1f}%"
        if self._group.is_leader and weights is None and (point := self.last_restore_point()):
            weights, about = dict(point.weights()), f"step {point.state.step}, before any dev check"
        if weights is not None:
            self._inputs.to_save(weights, self._config).save(folder)
        return self._group.gather(f"The best model ({about}) is in {folder}. " if weights else "")[0]

    def _report(
        self,
        kind: str,
        message: str,
        incident: Incident | None = None,
        alarm: Alarm | None = None,
        **details: Any,
    ) -> None:
        if alarm:
            details |= {"cause": alarm.cause} | ({"module": alarm.module} if alarm.module else {})
        record = event(self._state.step, kind, message, **details)
        self._publish(self._worker.incidents.save(incident, record) if incident else record)


def _typical(readings: Sequence[StepStats]) -> StepStats:
    """One reading for a step that several workers took: the one with the median loss, if any went through."""
    applied = sorted((reading for reading in readings if reading.applied), key=lambda reading: reading.loss)
    return applied[(len(applied) - 1) // 2] if applied else readings[0]
