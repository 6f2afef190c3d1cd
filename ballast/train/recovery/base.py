"""How a run answers to trouble, as the trainer sees it; and the answer of a run without guards."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from ballast.errors import GaveUp, InputError
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.dev_watch import DevScore
from ballast.models.saved import BEST_FOLDER
from ballast.storage.events import EventKind, RunEvent
from ballast.storage.tensors import load_tensors
from ballast.train.evaluation import Evaluator
from ballast.train.recovery.diagnosis import likely_cause
from ballast.train.state import checkpoints
from ballast.train.state.checkpoints import Checkpoint
from ballast.train.state.incidents import Incident
from ballast.train.state.run_state import BestModel, RunState
from ballast.train.state.saver import Saver
from ballast.train.worker import Setup, Worker, WorkReport


class Recovery:
    """The response to trouble of a run without guards, and the base class of the guarded one.

    It watches nothing and keeps no restore points: it only gives up once the dev loss is not a number. Every
    worker has one, and all decide alike, on numbers that all have gathered.
    """

    def __init__(
        self, setup: Setup, worker: Worker, state: RunState, saver: Saver, publish: Callable[[RunEvent], None]
    ) -> None:
        self._config, self._exp, self._inputs, self._group = (
            setup.config,
            setup.exp,
            setup.inputs,
            setup.group,
        )
        self._worker, self._state, self._saver, self._publish = worker, state, saver, publish

    def check_round(self, reports: Sequence[WorkReport]) -> Alarm | None:
        """Looks at the steps of a round."""
        return None

    def check_dev(self, score: DevScore, evaluator: Evaluator) -> Alarm | None:
        """Looks at the dev score of an epoch."""
        if math.isnan(score.loss):
            self.give_up(Alarm(Cause.UNGUARDED, "the dev loss is not a number", 0))
        return None

    def save_restore_point(self, before_checkpoint: bool) -> Alarm | None:
        """Takes a restore point if one is due.

        The weights are inspected first, and also `before_checkpoint`, so that damage reaches neither.
        """
        return None

    def roll_back(self, alarm: Alarm) -> None:
        """Restores the last restore point before the alarm's onset and lowers the rate, or undoes that.

        Raises GaveUp when there is none, or when the budget of rollbacks is spent.
        """
        self.give_up(alarm)

    def fallback(self) -> BestModel | None:
        """Returns the snapshot that takes the place of a final model that is worse."""
        return None

    def summarise(self) -> None:
        """Reports what the guards have done in the run."""

    def last_restore_point(self) -> Checkpoint | None:
        """Returns the newest restore point that is sound."""
        points = reversed(self._state.supervisor.restore_points)
        return next(filter(None, (checkpoints.open_restore_point(self._exp, p.step) for p in points)), None)

    def give_up(self, alarm: Alarm, incident: Incident | None = None) -> NoReturn:
        """Writes the best model so far, reports a diagnosis, and raises GaveUp."""
        self._saver.finish()
        supervisor, rollbacks = self._state.supervisor, self._state.progress.rollbacks
        cause = likely_cause(alarm, self._config, supervisor.rate.lowest)
        after = {0: "", 1: " after 1 rollback"}.get(rollbacks, f" after {rollbacks} rollbacks")
        message = f"gave up{after}: {alarm.evidence}. Diagnosis: {cause}. "
        message += f"{self._save_best()}Train again in another --exp"
        self.summarise()
        step = self._state.progress.step
        event = RunEvent.of(step, EventKind.GIVE_UP, message, cause=alarm.cause, module=alarm.module)
        self._publish_with(incident, event)
        self._group.wait_for_all()  # the first to leave ends the others
        raise GaveUp(f"{message}.")

    def _publish_with(self, incident: Incident | None, event: RunEvent) -> None:
        self._publish(self._worker.incidents.save(incident, event) if incident else event)

    def _save_best(self) -> str:
        """Writes the model that did best on dev, or else the last restore point's, and says where it is."""
        best, folder, weights = self._state.snapshots.best, self._exp / BEST_FOLDER, None
        if self._group.is_leader and best:
            with suppress(InputError, FileNotFoundError):
                weights = load_tensors(checkpoints.snapshot_path(self._exp, best.step))
                about = f"step {best.step}, dev token error {best.error:.1f}%"
        if self._group.is_leader and weights is None and (point := self.last_restore_point()):
            weights, about = dict(point.weights()), f"step {point.state.progress.step}, before any dev check"
        if weights is not None:
            self._inputs.to_save(weights, self._config).save(folder)
        return self._group.gather(f"The best model ({about}) is in {folder}. " if weights else "")[0]
