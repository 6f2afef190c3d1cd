"""Confirms or dismisses a suspicion, and judges a rollback, by comparing the model with restore points."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.comparison import BATCHES, Comparison
from ballast.guards.run.detectors import YOUNG
from ballast.guards.run.store import Rows, Store
from ballast.guards.run.supervisor import RestorePoint, Supervisor, Trial
from ballast.guards.step.results import StepEvent
from ballast.storage.events import EventKind

_SHORT_WAIT, _WAIT, _LONG_WAIT = 50, 100, 200  # steps that a setback gets to heal by itself
_RISEN = 1.5  # times the rate of the restore point
_UNTRAINED = 10.0  # times the loss of a trained model, where nothing better is known

Findings = dict[RestorePoint, Comparison]


@dataclass
class _Examination:
    """A question that waits for its batches. `Guard` gets only one of those with each step."""

    score: Callable[[], Rows]
    conclude: Callable[[Rows], Alarm | None]
    rows: Rows = field(default_factory=list)


class Examiner:
    """Turns a suspicion into an alarm only where the model itself has got worse, or the rate holds it back.

    `weights_have_leapt` tells whether a tensor's norm has changed far more than training changes it.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        store: Store,
        report: Callable[[StepEvent], None],
        weights_have_leapt: Callable[[], bool],
    ) -> None:
        self._supervisor, self._store, self._report = supervisor, store, report
        self._weights_have_leapt = weights_have_leapt
        self._open: _Examination | None = None

    @property
    def is_busy(self) -> bool:
        return self._open is not None

    def suspect(self, alarm: Alarm) -> None:
        """Opens an examination, unless one is open or a setback is being waited out."""
        if not self._open and not self._supervisor.doubts.setback:
            self._examine(alarm)

    def drop(self) -> None:
        """Closes the examination without a verdict, since the model has been replaced."""
        self._open = None

    def proceed(self) -> Alarm | None:
        """Scores batches for the examination that is open or due. Returns an alarm if that ends in one."""
        age, setback, trial = self._supervisor.age, self._supervisor.doubts.setback, self._supervisor.trial
        if not self._open and trial and age >= trial.abandoned.age:
            self._compare_with([trial.abandoned], partial(self._judge_rollback, trial))
        if not self._open and setback and age >= setback.next_look:
            self._examine(setback.alarm)
        if (examination := self._open) is None:
            return None
        examination.rows += examination.score()
        if len(examination.rows) < BATCHES and not self._store.replays_data:
            return None
        self._open = None
        return examination.conclude(examination.rows)

    def _examine(self, alarm: Alarm) -> None:
        supervisor = self._supervisor
        points = set(supervisor.witnesses(alarm))
        if not self._store.replays_data:  # such a loop has no other measure of what these batches are like
            points.add(supervisor.restore_points[0])
        self._compare_with(sorted(points), partial(self._judge_suspicion, alarm))

    def _compare_with(self, points: list[RestorePoint], judge: Callable[[Findings], Alarm | None]) -> None:
        points = [point for point in points if self._store.holds(point.step)]

        def conclude(rows: Rows) -> Alarm | None:
            found = {point: Comparison.of(rows, column) for column, point in enumerate(points, start=1)}
            return judge({point: comparison for point, comparison in found.items() if comparison})

        self._open = _Examination(partial(self._store.losses, [point.step for point in points]), conclude)

    def _judge_suspicion(self, alarm: Alarm, findings: Findings) -> Alarm | None:
        supervisor, doubts = self._supervisor, self._supervisor.doubts
        if not findings:
            return self._dismiss(alarm)
        point, found = max(findings.items(), key=lambda pair: pair[1].gap)
        confirmed = replace(alarm, evidence=f"{alarm.evidence} ({found.describe(point.step)})")
        is_worse, is_ruined = self._weigh(found, findings)
        has_leapt = is_worse and supervisor.restore_points[-1].age > 0 and self._weights_have_leapt()
        # A schedule that raises the rate, as a cyclic one does, pays for that with a higher loss on purpose.
        rate_has_risen = supervisor.last_rate > _RISEN * point.rate > 0
        # A leap of the weights or of the dev score, or a gradient that has grown, is a second sign.
        if is_ruined or has_leapt or (is_worse and alarm.cause in (Cause.CREEP, Cause.DEV)):
            # Data in a fixed order makes a model forget for a while, and a loop that goes on loses steps.
            wait = self._wait_after_ruin(not has_leapt and (rate_has_risen or not self._store.replays_data))
            return confirmed if doubts.is_out_of_patience(alarm, found.gap, supervisor.age, wait) else None
        if alarm.cause is Cause.RATE and supervisor.may_roll_back() and not doubts.setback:
            return self._judge_rate(alarm, findings)

        # Lesser trouble is worth a trial only where undoing one loses nothing.
        may_try = self._store.replays_data and supervisor.may_roll_back() and not doubts.bears_setbacks
        is_creeping = alarm.cause is Cause.CREEP and supervisor.drift.is_creeping(supervisor.history)
        if may_try and ((is_worse and not rate_has_risen) or (is_creeping and not found.is_better)):
            is_over = doubts.is_out_of_patience(alarm, found.gap, supervisor.age, _WAIT)
            return replace(confirmed, is_tentative=True) if is_over and not supervisor.trial else None
        if doubts.setback and not is_worse:
            self._undo_a_vain_cut()
        is_sound = found.is_better if alarm.cause is Cause.CREEP else found.is_level
        if is_sound and alarm.cause is not Cause.SPIKE:
            supervisor.drift.accept(supervisor.history)
        return self._dismiss(alarm)

    def _weigh(self, found: Comparison, findings: Findings) -> tuple[bool, bool]:
        """Returns whether the model is clearly worse, and whether it has lost half of what it had learned."""
        unit = self._supervisor.history.unit or 0.0
        if self._store.replays_data:
            return found.is_worse(unit), found.is_ruined(unit)
        # Another's loop has only its first weights to show the loss of an untrained model on these batches.
        if (first := min(findings)).age == 0:
            unit = max(unit, findings[first].then)
        # If the loss has not fallen, they may have been trained, as in fine-tuning, or it may be no measure
        # of quality, as in reinforcement learning.
        if 2 * found.then > unit or (first.age == 0 and found is findings[first]):
            unit = _UNTRAINED * max(unit, abs(found.then))
        return found.is_worse(unit), found.is_ruined(unit)

    def _undo_a_vain_cut(self) -> None:
        """Gives the rate back, if trouble that has now passed by itself came back in spite of a cut."""
        supervisor = self._supervisor
        attempts, has_small_updates = supervisor.attempts, supervisor.history.safe_rate is None
        if attempts.repeats and attempts.was_finite and supervisor.rate.ceiling and has_small_updates:
            supervisor.rate.lift_ceiling()
            message = "the trouble came back at a lower rate, and passed by itself; undid the cut of the rate"
            self._report(StepEvent(EventKind.UNDO, message))

    def _wait_after_ruin(self, may_pass: bool) -> int:
        """Returns the steps that a model which has lost most of what it had learned gets to recover."""
        supervisor = self._supervisor
        if supervisor.attempts.repeats or not supervisor.may_roll_back():
            # Trouble that a rollback has failed to prevent may be part of the run, and may pass.
            return _LONG_WAIT if supervisor.attempts.repeats > 1 else _WAIT
        return _SHORT_WAIT if may_pass else 0

    def _judge_rate(self, alarm: Alarm, findings: Findings) -> Alarm | None:
        """Decides whether to try a lower rate on a run that has large updates, but has not got worse.

        Only a trial shows whether it would learn faster. A loop whose data goes on pays for one with its
        steps, so it must have learned nothing, or owe most of its early loss to the noise of a constant rate.
        """
        supervisor, trial = self._supervisor, replace(alarm, is_tentative=True)
        is_no_better = any(point.age == 0 and not found.is_better for point, found in findings.items())
        # A model that leaves a saddle has gained little yet, but steadily, which too high a rate never does.
        is_no_better &= any(found.largest_gap >= 0 for found in findings.values())
        # Later in a run, a model that is no better than at its start has more likely been given a new task.
        if self._store.replays_data or (is_no_better and alarm.onset <= YOUNG // 2):
            return trial

        def judge_noise(rows: Rows) -> Alarm | None:
            if (found := Comparison.of(rows, 1)) and 0 < 2 * found.then < min(found.now, 4 * found.usual_gap):
                gain = f"their mean over some steps lowers the loss from {found.now:.3g} to {found.then:.3g}"
                # What it has learned is sound, so it goes back only far enough for a fair trial.
                return replace(
                    trial, evidence=f"{alarm.evidence} ({gain})", onset=supervisor.age - _SHORT_WAIT // 2
                )
            return self._dismiss(alarm)

        is_constant = min(supervisor.history.rates) == supervisor.rate.peak
        if is_constant and supervisor.age - alarm.onset <= YOUNG // 2:
            self._open = _Examination(self._store.smoothing(), judge_noise)
            return None
        return self._dismiss(alarm)

    def _dismiss(self, alarm: Alarm) -> Alarm | None:
        supervisor = self._supervisor
        supervisor.doubts.dismiss(alarm.cause, supervisor.age, supervisor.interval)
        return None

    def _judge_rollback(self, trial: Trial, findings: Findings) -> Alarm | None:
        """Compares the run with the course that it abandoned, at the same age."""
        supervisor, point = self._supervisor, trial.abandoned
        found, has_recurred = findings.get(point), supervisor.doubts.setback and trial.cause is not Cause.RATE
        if found is None or (found.is_better and not has_recurred):
            supervisor.trial = None
            return None
        if trial.cause is Cause.RATE:
            supervisor.doubts.bear_updates(trial.update_size, point.age, was_a_tie=found.is_level)
        else:
            supervisor.doubts.bears_setbacks = True
        return Alarm(Cause.NO_HELP, f"the rollback did not help: {found.describe(point.step)}", point.age)
