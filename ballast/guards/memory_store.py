"""The restore points of `Guard`, in the host's memory."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ballast.guards.replicas import Replicas
from ballast.guards.run.scoring import losses_under
from ballast.guards.run.state import GuardState
from ballast.guards.run.store import Rows, Store
from ballast.guards.step.stepper import Stepper, StepperState

_SMOOTHED_STEPS = 40


@dataclass(frozen=True)
class _Copy:
    """All that a rollback returns to."""

    model: dict[str, Any]
    optimizer: dict[int, Any]
    stepper: StepperState
    state: GuardState


class MemoryStore(Store):
    """Keeps copies of a model and its optimizer. It scores them on the batches of the step in hand."""

    replays_data = False

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        stepper: Stepper,
        state: GuardState,
        replicas: Replicas,
    ) -> None:
        self._model, self._optimizer, self._stepper = model, optimizer, stepper
        self._state, self._replicas = state, replicas
        self._copies: dict[int, _Copy] = {}
        self.score: Callable[[], list[float]] = list  # gives the loss of the step in hand, if there is one

    def save(self, step: int) -> None:
        weights, kept = self._weights(), self._state.supervisor.kept_steps()
        self._copies = {known: stored for known, stored in self._copies.items() if known in kept}
        optimizer = _on_cpu(self._optimizer.state_dict()["state"])
        self._copies[step] = _Copy(weights, optimizer, self._stepper.state(), copy.deepcopy(self._state))

    def holds(self, step: int) -> bool:
        return step in self._copies

    def load(self, step: int) -> GuardState:
        then = self._copies[step]
        self._model.load_state_dict(then.model, strict=False)  # which lacks a lazy layer that was built since
        # The groups stay as they are, since the schedule goes on.
        groups = self._optimizer.state_dict()["param_groups"]
        self._optimizer.load_state_dict({"state": _on_cpu(then.optimizer), "param_groups": groups})
        self._stepper.rewind(then.stepper)
        return then.state

    def losses(self, steps: Sequence[int]) -> Rows:
        return self._losses_under([self._copies[step].model for step in steps])

    def smoothing(self) -> Callable[[], Rows]:
        mean, calls = dict[str, Tensor](), count(1)

        def follow() -> Rows:
            number = next(calls)
            for name, weight in self._model.named_parameters():
                if weight.requires_grad and not is_lazy(weight):
                    now = _on_cpu(weight)
                    mean[name] = mean.get(name, now).lerp_(now, 1 / min(number, _SMOOTHED_STEPS // 2))
            return self._losses_under([mean]) if number >= _SMOOTHED_STEPS else []

        return follow

    def _losses_under(self, versions: Sequence[dict[str, Any]]) -> Rows:
        mine = losses_under(self._model, versions, self.score)
        unknown = [[math.nan] * (1 + len(versions))]  # it counts as a batch, so that each examination ends
        return [row for rows in self._replicas.gather(mine) for row in rows] or unknown

    def _weights(self) -> dict[str, Any]:
        """Returns a copy of the model's state dict, which shares its frozen weights with the last copy."""
        weights = self._model.state_dict(keep_vars=True)
        last = self._copies[max(self._copies)].model if self._copies else {}
        for name, value in list(weights.items()):
            is_frozen = isinstance(value, nn.Parameter) and not value.requires_grad
            if is_lazy(value):
                del weights[name]
            elif is_frozen and name in last and torch.equal(value.cpu(), last[name]):
                weights[name] = last[name]
            else:
                weights[name] = _on_cpu(value)
        return weights


def _on_cpu(value: Any) -> Any:
    """Returns a deep copy whose tensors are on the CPU."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {key: _on_cpu(child) for key, child in value.items()}
    return copy.deepcopy(value)
