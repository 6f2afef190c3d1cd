"""The rollback engine, which `Guard` and the trainer share."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from ballast.errors import some_of
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.blame import blame_layer, has_leapt
from ballast.guards.run.detectors import StepStats
from ballast.guards.run.examiner import Examiner
from ballast.guards.run.state import GuardState
from ballast.guards.run.store import Store
from ballast.guards.step.layers import LayerNorms, LayerWatch
from ballast.guards.step.results import StepEvent
from ballast.guards.step.tracing import Origin
from ballast.storage.events import EventKind


@dataclass(frozen=True)
class Response:
    """What the engine did about an alarm."""

    kind: EventKind  # a rollback, the undoing of one, or giving up
    alarm: Alarm  # with the layer that is to blame
    step: int | None = None  # of the restore point that the model is at now
    message: str = ""


class RollbackEngine:
    """Takes restore points, examines suspicions, and answers alarms.

    With several workers each has one, and `gather` gives each all workers' messages. They then decide alike.
    """

    def __init__(
        self,
        state: GuardState,
        store: Store,
        layers: LayerWatch,
        report: Callable[[StepEvent], None],
        gather: Callable[[Any], list[Any]],
    ) -> None:
        self._state, self._supervisor, self._store = state, state.supervisor, store
        self._layers, self._report, self._gather = layers, report, gather
        self.examiner = Examiner(state.supervisor, store, report, lambda: any(gather(has_leapt(layers))))

    def blame(self, names: Iterable[str]) -> list[str]:
        """Counts a failure for each of these items, and returns those that this puts in quarantine."""
        if banned := self._state.quarantine.blame(names):
            message = f"quarantined {some_of(banned)} after a second failure"
            self._report(StepEvent(EventKind.QUARANTINE, message, banned))
        return banned

    def observe(self, stats: StepStats) -> Alarm | None:
        """Shows a step to the detectors. Returns an alarm that is certain; others go to the examiner."""
        alarm = self._supervisor.observe(stats, lambda text: self._report(StepEvent(EventKind.RATE, text)))
        if alarm and alarm.cause.needs_confirming:
            self.examiner.suspect(alarm)
            return None
        return alarm

    def save_restore_point(
        self, step: int, inspect_anyway: bool = False, checked_at: int | None = None
    ) -> Alarm | None:
        """Takes a restore point if one is due, unless the weights are damaged: then it returns an alarm.

        `checked_at` is the onset that the caller's own alarms would have.
        """
        supervisor = self._supervisor
        is_due = supervisor.restore_point_is_due() and not self.examiner.is_busy
        if supervisor.restore_points and (is_due or inspect_anyway):
            damage = self._layers.inspect(remember=is_due)
            if found := next(filter(None, self._gather(damage and asdict(damage))), None):
                return supervisor.damage_alarm(Origin(**found))
        if is_due:
            supervisor.add_restore_point(step, checked_at)
            self._store.save(step)
        return None

    def respond(
        self,
        alarm: Alarm,
        step: int,
        is_hopeless: bool = False,
        lower_rate: Callable[[Alarm], str] | None = None,
    ) -> Response:
        """Returns to the last restore point before the alarm's onset, and lowers the rate; or undoes that.

        If the budget of rollbacks is spent, it loads the best restore point, and the caller must give up.
        `lower_rate` takes the place of the supervisor's.
        """
        self.examiner.drop()
        if alarm.cause is Cause.NO_HELP:
            return self._undo(alarm)
        supervisor, gives_up = self._supervisor, is_hopeless or not self._supervisor.may_roll_back()
        choices, best = supervisor.choices(alarm), supervisor.attempts.best_point
        if gives_up and best and best.age > choices[0].age:
            choices.insert(0, best)
        point = next((point for point in choices if self._holds(point.step)), None)
        if point is None:
            evidence = f"{alarm.evidence}, and every restore point is damaged"
            return Response(EventKind.GIVE_UP, replace(alarm, evidence=evidence))
        if alarm.is_tentative and not supervisor.trial and not gives_up:
            supervisor.start_trial(step, alarm.cause)
            self._store.save(step)

        of_workers = [LayerNorms(**norms) for norms in self._gather(asdict(self._layers.norms()))]
        then = self._store.load(point.step)
        alarm = blame_layer(alarm, self._layers.norms(), of_workers)
        if gives_up:
            return Response(EventKind.GIVE_UP, alarm, point.step)
        outcome = (lower_rate or supervisor.lower_rate)(alarm)
        outcome += self._state.quarantine.describe_release(then.quarantine)
        self._state.rewind(then)
        reordered = ", changed the order of the data" if self._store.replays_data else ""
        message = f"{alarm.evidence}; went back to step {point.step}{reordered}, and {outcome}"
        return Response(EventKind.ROLLBACK, alarm, point.step, message)

    def _undo(self, alarm: Alarm) -> Response:
        assert self._supervisor.trial, "a rollback is on trial"
        step = self._supervisor.trial.abandoned.step
        self._state.take_up(self._store.load(step))
        message = f"{alarm.evidence}; undid it, and went on from there at the rate of before"
        return Response(EventKind.UNDO, alarm, step, message)

    def _holds(self, step: int) -> bool:
        if self._store.holds(step):
            return True
        message = f"the restore point of step {step} is damaged; using the one before"
        self._report(StepEvent(EventKind.CHECKPOINT_DAMAGED, message))
        return False
