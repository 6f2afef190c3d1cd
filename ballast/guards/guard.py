"""`Guard`: the guards of the step and of the run, for any torch training loop."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ballast.errors import GaveUp, some_of
from ballast.guards.run.alarms import Alarm
from ballast.guards.run.blame import blame_layer
from ballast.guards.run.detectors import StepStats
from ballast.guards.run.quarantine import Quarantine
from ballast.guards.run.supervisor import Supervisor
from ballast.guards.step.guarded import GuardedStepper
from ballast.guards.step.items import Items
from ballast.guards.step.results import Step, StepEvent
from ballast.guards.step.stepper import Oversight, PlainStepper, StepperState
from ballast.storage.events import EventKind

_log = logging.getLogger("ballast.guards")
State = TypeVar("State")


@dataclass(frozen=True)
class Event:
    """Something that the guards did."""

    kind: str  # skip, precision, memory, quarantine, rollback or rate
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


@dataclass(frozen=True)
class _RestorePoint:
    """A copy, in host memory, of all that a rollback returns to."""

    model: dict[str, Any]
    optimizer: dict[int, Any]
    stepper: StepperState
    supervisor: Supervisor
    quarantine: Quarantine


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
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise ValueError("Guard repeats passes on one process, which would hang DistributedDataParallel")
        self._model, self._optimizer, self._enabled = model, optimizer, enabled
        self._stepper = (GuardedStepper if enabled else PlainStepper)(model, optimizer, precision)
        self._supervisor, self._quarantine = Supervisor(), Quarantine()
        self._restore_points: dict[int, _RestorePoint] = {}  # by step
        self._steps = 0

    @property
    def quarantined(self) -> list[str]:
        """The ids that are left out, as strings."""
        return self._quarantine.names()

    def step(
        self, loss_fn: Callable[[Any], Tensor], *batches: Any, ids: Sequence[Any] | None = None
    ) -> StepResult:
        """Minimises the mean loss of the items of `batches`. Raises GaveUp when nothing helps.

        `loss_fn` returns a loss for each item of a batch, or their mean. It may be called again, on parts
        of the batch. With `ids`, one for each item, an item that fails twice is left out from then on.
        """
        if not batches:
            raise ValueError("step needs a batch")
        names = None
        if ids is not None:
            batches, names = self._without_quarantined(batches, ids)
        if not batches:
            return StepResult(float("nan"), 0.0, False, [])
        if not self._enabled:
            step = self._stepper.step(loss_fn, batches, Oversight())
            return StepResult(step.loss, step.grad_norm, step.applied, [])

        supervisor, events = self._supervisor, []
        if supervisor.restore_point_is_due() and (alarm := self._save_restore_point()):
            events.append(self._roll_back(alarm))
        self._steps += 1
        rate = max(float(group["lr"]) for group in self._optimizer.param_groups)
        oversight = Oversight(names, supervisor.rate_factor(rate), supervisor.history.loss_limit())
        step = self._stepper.step(loss_fn, batches, oversight)
        events += [*step.events, *self._blame(step, names)]
        try:
            alarm = supervisor.observe(
                StepStats.of(step, rate), lambda text: events.append(StepEvent(EventKind.RATE, text))
            )
            if alarm:
                events.append(self._roll_back(alarm))
        finally:
            for event in events:
                _log.warning("step %d: %s", self._steps, event.message)
        public = [Event(event.kind.value, event.message, event.ids, event.module) for event in events]
        return StepResult(step.loss, step.grad_norm, step.applied and not alarm, public)

    def forget_trend(self) -> None:
        """Starts the detectors afresh.

        Call it when you change the loss or the data, or load other weights.
        """
        self._supervisor.forget_trend()

    def state_dict(self) -> dict[str, Any]:
        """Returns the state as plain numbers and strings. Restore points are left out, and start afresh."""
        supervisor = asdict(self._supervisor)
        del supervisor["restore_points"]
        return {
            "version": 1,
            "steps": self._steps,
            "stepper": asdict(self._stepper.state()),
            "supervisor": supervisor | {"snapshots": []},  # version 1 has this key, and always empty
            "offences": dict(self._quarantine.failures),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes what `state_dict` returned."""
        if state["version"] > 1:
            raise ValueError("this state is from a newer Ballast; upgrade Ballast")
        self._steps, self._quarantine = state["steps"], Quarantine(dict(state["offences"]))
        self._stepper.load(_from_dict(StepperState, state["stepper"]))
        self._supervisor = _from_dict(Supervisor, state["supervisor"])

    def _without_quarantined(self, batches: Sequence[Any], ids: Any) -> tuple[tuple[Any, ...], list[str]]:
        items = Items(batches)
        names = [str(name) for name in (ids.tolist() if isinstance(ids, Tensor) else ids)]
        if len(names) != len(items.all):
            raise ValueError(
                f"there are {len(names)} ids for {len(items.all)} items; see docs/guard.md on batches"
            )
        kept = [item for item in items.all if names[item] not in self._quarantine]
        return tuple(items.take(part) for part in items.by_batch(kept)), [names[item] for item in kept]

    def _blame(self, step: Step, names: list[str] | None) -> list[StepEvent]:
        banned = self._quarantine.blame(names[item] for item in step.culprits) if names else []
        message = f"quarantined {some_of(banned)} after a second failure"
        return [StepEvent(EventKind.QUARANTINE, message, banned)] if banned else []

    def _save_restore_point(self) -> Alarm | None:
        """Takes a restore point, unless the weights are damaged: then it returns an alarm."""
        supervisor = self._supervisor
        if supervisor.restore_points and (damage := self._stepper.layers.inspect(remember=True)):
            return supervisor.damage_alarm(damage)
        supervisor.add_restore_point(self._steps)
        self._restore_points[self._steps] = _RestorePoint(
            _on_cpu(self._model.state_dict()),
            _on_cpu(self._optimizer.state_dict()["state"]),
            self._stepper.state(),
            copy.deepcopy(supervisor),
            copy.deepcopy(self._quarantine),
        )
        self._restore_points = {step: self._restore_points[step] for step, _ in supervisor.restore_points}
        return None

    def _roll_back(self, alarm: Alarm) -> StepEvent:
        """Returns to the last restore point before the alarm's onset, and lowers the learning rate.

        Raises GaveUp when the budget of rollbacks is spent.
        """
        step, now = self._supervisor.choices(alarm)[0], self._stepper.layers.norms()
        then = self._restore_points[step]
        self._model.load_state_dict(then.model)
        # The groups stay as they are, since the schedule goes on.
        groups = self._optimizer.state_dict()["param_groups"]
        self._optimizer.load_state_dict({"state": _on_cpu(then.optimizer), "param_groups": groups})
        self._stepper.rewind(then.stepper)
        alarm = blame_layer(alarm, self._stepper.layers.norms(), now)
        if not self._supervisor.may_roll_back():
            raise GaveUp(
                f"gave up, as rollbacks did not help: {alarm.evidence}. The model is back at step {step}; "
                "lower the learning rate, or look at that module and the data."
            )
        outcome = self._supervisor.lower_rate(alarm) + self._quarantine.describe_release(then.quarantine)
        self._supervisor.rewind(then.supervisor)
        self._quarantine.rewind(then.quarantine)
        message = f"{alarm.evidence}; went back to step {step}, and {outcome}"
        return StepEvent(EventKind.ROLLBACK, message, module=alarm.module)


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


def _on_cpu(value: Any) -> Any:
    """Returns a deep copy whose tensors are on the CPU."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        result = copy.copy(value)  # a module's state dict carries its version as an attribute
        result.update({key: _on_cpu(child) for key, child in value.items()})
        return result
    return copy.deepcopy(value)
