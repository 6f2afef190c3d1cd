"""`Guard`: the guards of the step and of the run, for any torch training loop."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ballast.errors import GaveUp, some_of
from ballast.guards.memory_store import MemoryStore
from ballast.guards.replicas import replicas_of
from ballast.guards.run.alarms import Alarm
from ballast.guards.run.detectors import StepStats
from ballast.guards.run.engine import RollbackEngine
from ballast.guards.run.scoring import losses_under, mean_loss
from ballast.guards.run.state import GuardState
from ballast.guards.run.supervisor import Supervisor
from ballast.guards.step.guarded import GuardedStepper
from ballast.guards.step.items import Items
from ballast.guards.step.passes import LossFunction
from ballast.guards.step.results import Step, StepEvent
from ballast.guards.step.stepper import Oversight, PlainStepper, StepperState
from ballast.storage.events import EventKind
from ballast.system import devices

_VERSION = 2  # of the state dict
_EMPTY_STEPS = 20
_log = logging.getLogger("ballast.guards")
State = TypeVar("State")


@dataclass(frozen=True)
class Event:
    """Something that the guards did."""

    kind: str  # skip, precision, memory, quarantine, rollback, undo or rate
    message: str
    ids: list[str] = field(default_factory=list)  # the items that it is about
    module: str | None = None  # where the trouble began, if that is known


@dataclass(frozen=True)
class StepResult:
    """What came of `Guard.step`."""

    loss: float  # the mean over the items that were kept
    grad_norm: float  # before clipping
    applied: bool  # False if the step was skipped or rolled back
    events: list[Event]


class Guard:
    """Takes the place of zero_grad, autocast, backward, clipping and optimizer.step.

    Example:
        guard = Guard(model, optimizer)
        for batch in loader:
            result = guard.step(lambda batch: losses_of(model, batch), batch)

    What it does is logged as warnings to the logger `ballast.guards`. docs/guard.md has the details.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        precision: str = "fp32",
        enabled: bool = True,
    ) -> None:
        self._replicas = replicas_of(model)
        if isinstance(model, nn.parallel.DistributedDataParallel):
            model = model.module  # so that layers have the names that their author gave them
        self._model, self._enabled = model, enabled
        stepper_class = GuardedStepper if enabled else PlainStepper
        self._stepper = stepper_class(model, optimizer, precision, self._replicas.defers_updates)
        self._state, self._events = GuardState(), list[StepEvent]()
        self._store = MemoryStore(model, optimizer, self._stepper, self._state, self._replicas)
        self._engine = RollbackEngine(
            self._state, self._store, self._stepper.layers, self._events.append, self._replicas.gather
        )
        self._steps, self._is_built = 0, not any(map(is_lazy, model.parameters()))
        self._empty_steps = self._withheld = 0  # in a row with no item left, and the items that they had

    @property
    def quarantined(self) -> list[str]:
        """The ids that are left out, as strings."""
        return self._state.quarantine.names()

    def step(
        self, loss_fn: Callable[[Any], Tensor], *batches: Any, ids: Sequence[Any] | Tensor | None = None
    ) -> StepResult:
        """Minimises the mean loss of the items of `batches`. Raises GaveUp when nothing helps.

        `loss_fn` returns a loss for each item of a batch, or their mean. It may be called again, on parts
        of the batch. With `ids`, one for each item, an item that fails twice is left out from then on.
        """
        self._events.clear()
        try:
            with self._replicas.stepping():
                step, is_kept = self._step(loss_fn, batches, ids)
        finally:
            self._store.score = list  # which lets go of the batches
            for event in self._events:
                _log.warning("step %d: %s", self._steps, event.message)
        events = [Event(event.kind.value, event.message, event.ids, event.module) for event in self._events]
        return StepResult(step.loss, step.grad_norm, step.applied and is_kept, events)

    def forget_trend(self) -> None:
        """Starts the detectors afresh.

        Call it when you change the loss or the data, or load other weights.
        """
        self._state.supervisor.forget_trend()
        self._engine.examiner.drop()

    def state_dict(self) -> dict[str, Any]:
        """Returns the state as plain numbers and strings. Restore points are left out, and start afresh."""
        supervisor = copy.deepcopy(self._state.supervisor)
        supervisor.forget_restore_points()
        supervisor.doubts.start_afresh()
        return {
            "version": _VERSION,
            "steps": self._steps,
            "stepper": asdict(self._stepper.state()),
            "supervisor": asdict(supervisor),
            "offences": dict(self._state.quarantine.failures),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes what `state_dict` returned, in this release or an earlier one."""
        if state["version"] > _VERSION:
            raise ValueError("this state is from a newer Ballast; upgrade Ballast")
        self._steps, self._state.quarantine.failures = state["steps"], dict(state["offences"])
        self._stepper.load(_from_dict(StepperState, state["stepper"]))
        vars(self._state.supervisor).update(vars(_from_dict(Supervisor, state["supervisor"])))
        self._engine.examiner.drop()

    def _step(self, loss_fn: LossFunction, batches: Sequence[Any], ids: Any) -> tuple[Step, bool]:
        """Returns the step, and False if it has been rolled back."""
        if not batches:
            raise ValueError("step needs a batch")
        engine, supervisor = self._engine, self._state.supervisor
        batches, names, withheld = (
            (batches, None, []) if ids is None else self._without_quarantined(batches, ids)
        )
        self._store.score = partial(self._score, loss_fn, batches)
        if batches and not self._is_built:
            losses_under(self._model, [], self._store.score)  # a pass gives lazy layers their weights
            self._is_built = True
        # Before the update, which would favour the present weights on these batches.
        if self._enabled and (alarm := engine.examiner.proceed() or engine.save_restore_point(self._steps)):
            self._respond(alarm)

        self._steps += 1
        rate = self._stepper.rate
        if batches:
            oversight = Oversight(names, supervisor.rate_factor(rate), supervisor.history.loss_limit())
            mine = self._stepper.step(loss_fn, batches, oversight)
        else:
            message = f"skipped a step, as all its items are in quarantine: {some_of(withheld)}"
            mine = Step(False, math.nan, 0.0, events=[StepEvent(EventKind.SKIP, message, withheld)])
        culprits = [names[item] for item in mine.culprits] if names else []
        step, culprits = self._replicas.finish(self._stepper, mine, culprits)
        self._events += step.events
        if not self._enabled:
            return step, True
        engine.blame(culprits)
        self._check_items_are_left(step)
        if alarm := engine.observe(StepStats.of(step, rate)):
            self._respond(alarm)
        return step, not alarm

    def _score(self, loss_fn: LossFunction, batches: Sequence[Any]) -> list[float]:
        """Returns the mean loss of the batches. Gradients stay enabled, since a loss may be made of them."""
        with devices.autocast(next(self._model.parameters()).device, self._stepper.precision.name):
            losses = [loss for batch in batches for loss in loss_fn(batch).detach().flatten().tolist()]
        return [mean_loss(losses)] if losses else []

    def _without_quarantined(
        self, batches: Sequence[Any], ids: Any
    ) -> tuple[Sequence[Any], list[str], list[str]]:
        """Returns the batches without the items in quarantine, the ids that are left, and the others."""
        items = Items(batches)
        names = [str(name) for name in (ids.tolist() if isinstance(ids, Tensor) else ids)]
        if len(names) != len(items.all):
            raise ValueError(
                f"there are {len(names)} ids for {len(items.all)} items; see docs/guard.md on batches"
            )
        quarantine = self._state.quarantine
        kept = [item for item in items.all if names[item] not in quarantine]
        withheld = [name for name in names if name in quarantine]
        return [items.take(part) for part in items.by_batch(kept)], [names[item] for item in kept], withheld

    def _check_items_are_left(self, step: Step) -> None:
        """Raises GaveUp once the loop has been through the whole quarantine thrice, and met no other item."""
        if step.applied or step.trouble:
            self._empty_steps = self._withheld = 0
            return
        self._empty_steps += 1
        self._withheld += sum(len(event.ids) for event in step.events)
        if self._empty_steps >= _EMPTY_STEPS and self._withheld >= 3 * (count := len(self.quarantined)):
            raise GaveUp(
                f"gave up, as {self._empty_steps} steps in a row had no item but the {count} in quarantine; "
                "look at the data, or at the loss of those items."
            )

    def _respond(self, alarm: Alarm) -> None:
        """Has the engine answer an alarm. Raises GaveUp when the budget of rollbacks is spent."""
        response = self._engine.respond(alarm, self._steps)
        if response.kind is not EventKind.GIVE_UP:
            self._events.append(StepEvent(response.kind, response.message, module=response.alarm.module))
            return
        lowest, advice = self._state.supervisor.rate.lowest, "look at that module and the data"
        if lowest is not None:
            advice = f"a peak learning rate as low as {lowest:.2g} did not help either, so {advice}"
        raise GaveUp(
            f"gave up, as rollbacks did not help: {response.alarm.evidence}. "
            f"The model is back at step {response.step}; {advice}."
        )


def _from_dict(kind: type[State], values: dict[str, Any]) -> State:
    """Undoes `asdict` for nested dataclasses. The trainer uses pydantic, which the guards may not import."""
    known: dict[str, Any] = {f.name: f.type for f in fields(kind) if f.name in values}  # type: ignore[arg-type]
    return kind(
        **{
            name: _from_dict(part, values[name])
            if isinstance(part, type) and is_dataclass(part)
            else copy.deepcopy(values[name])
            for name, part in known.items()
        }
    )
