"""The guards of items, steps and the run, for any torch training loop."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ballast.errors import GaveUp, some_of
from ballast.guards.run.detectors import Alarm, StepStats
from ballast.guards.run.supervisor import Supervisor
from ballast.guards.step.culprits import Quarantine
from ballast.guards.step.items import Items
from ballast.guards.step.layers import explain
from ballast.guards.step.stepper import Event, Step, Stepper

_log = logging.getLogger("ballast.guards")


@dataclass(frozen=True)
class StepResult:
    loss: float  # the mean over the items that were kept
    grad_norm: float  # before clipping
    applied: bool  # False if the step was skipped or rolled back
    events: list[Event]


@dataclass(frozen=True)
class _Snapshot:
    model: dict[str, Any]
    optimizer: dict[int, Any]
    stepper: dict[str, Any]
    supervisor: dict[str, Any]
    offences: dict[str, int]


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
        self._stepper = Stepper(model, optimizer, precision, enabled)
        self._supervisor = Supervisor()
        self._snapshots: dict[int, _Snapshot] = {}
        self._offences: dict[str, int] = {}
        self._steps = 0

    @property
    def quarantined(self) -> list[str]:
        return Quarantine(self._offences).names()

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
            step = self._stepper.step(loss_fn, batches)
            return StepResult(step.loss, step.grad_norm, step.applied, [])

        supervisor, events = self._supervisor, []
        if supervisor.snapshot_is_due() and (alarm := self._take_snapshot()):
            events.append(self._roll_back(alarm))
        self._steps += 1
        rate = max(float(group["lr"]) for group in self._optimizer.param_groups)
        factor, limit = supervisor.rate_factor(rate), supervisor.history.loss_limit()
        step = self._stepper.step(loss_fn, batches, names, factor, limit)
        events += [*step.events, *self._blame(step, names)]
        try:
            alarm = supervisor.observe(
                StepStats.of(step, rate), lambda text: events.append(Event("rate", text))
            )
            if alarm:
                events.append(self._roll_back(alarm))
        finally:
            for event in events:
                _log.warning("step %d: %s", self._steps, event.message)
        return StepResult(step.loss, step.grad_norm, step.applied and not alarm, events)

    def forget_trend(self) -> None:
        """Call this when you change the loss or the data on purpose, or load other weights."""
        self._supervisor.forget_trend()

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers and strings. Snapshots are left out, and start afresh when it is loaded."""
        return {
            "version": 1,
            "steps": self._steps,
            "stepper": self._stepper.state_dict(),
            "supervisor": self._supervisor.state_dict() | {"snapshots": []},
            "offences": dict(self._offences),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["version"] > 1:
            raise ValueError("this state is from a newer Ballast; upgrade Ballast")
        self._steps, self._offences = state["steps"], dict(state["offences"])
        self._stepper.load_state_dict(state["stepper"])
        self._supervisor.load_state_dict(state["supervisor"])

    def _without_quarantined(self, batches: Sequence[Any], ids: Any) -> tuple[tuple[Any, ...], list[str]]:
        items, quarantine = Items(batches), Quarantine(self._offences)
        names = [str(name) for name in (ids.tolist() if isinstance(ids, Tensor) else ids)]
        if len(names) != len(items.all):
            raise ValueError(
                f"there are {len(names)} ids for {len(items.all)} items; see docs/guard.md on batches"
            )
        kept = [item for item in items.all if names[item] not in quarantine]
        return tuple(items.take(part) for part in items.by_batch(kept)), [names[item] for item in kept]

    def _blame(self, step: Step, names: list[str] | None) -> list[Event]:
        banned = Quarantine(self._offences).blame(names[item] for item in step.culprits) if names else []
        message = f"quarantined {some_of(banned)} after a second failure"
        return [Event("quarantine", message, banned)] if banned else []

    def _take_snapshot(self) -> Alarm | None:
        if self._supervisor.snapshots and (damage := self._stepper.layers.inspect(remember=True)):
            return self._supervisor.damage_alarm(damage)
        self._supervisor.add_snapshot(self._steps)
        self._snapshots[self._steps] = _Snapshot(
            _on_cpu(self._model.state_dict()),
            _on_cpu(self._optimizer.state_dict()["state"]),
            self._stepper.state_dict(),
            self._supervisor.state_dict(),
            dict(self._offences),
        )
        self._snapshots = {key: self._snapshots[key] for key, _ in self._supervisor.snapshots}
        return None

    def _roll_back(self, alarm: Alarm) -> Event:
        key, now = self._supervisor.choices(alarm)[0], self._stepper.layers.norms()
        snapshot = self._snapshots[key]
        self._model.load_state_dict(snapshot.model)
        # The groups stay as they are, since the schedule goes on.
        groups = self._optimizer.state_dict()["param_groups"]
        self._optimizer.load_state_dict({"state": _on_cpu(snapshot.optimizer), "param_groups": groups})
        self._stepper.load_state_dict(snapshot.stepper, keep_precision=True)
        alarm = explain(alarm, self._stepper.layers.norms(), now)
        if not self._supervisor.may_roll_back():
            raise GaveUp(
                f"gave up, as rollbacks did not help: {alarm.evidence}. The model is back at step {key}; "
                "lower the learning rate, or look at that module and the data."
            )
        outcome = self._supervisor.roll_back(alarm, key, snapshot.supervisor)
        outcome += Quarantine(self._offences).wind_back(snapshot.offences)
        return Event(
            "rollback", f"{alarm.evidence}; went back to step {key}, and {outcome}", module=alarm.module
        )


def _on_cpu(value: Any) -> Any:
    """A deep copy that takes no GPU memory."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        result = copy.copy(value)  # a module's state dict carries its version as an attribute
        result.update({key: _on_cpu(child) for key, child in value.items()})
        return result
    return copy.deepcopy(value)
