"""What plain and guarded optimizer steps share, and the plain step itself."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ballast.guards.step.clipping import FIXED_CLIP, AdaptiveClip, Measurement
from ballast.guards.step.items import Items
from ballast.guards.step.layers import LayerState, LayerWatch
from ballast.guards.step.passes import LossFunction, Passes
from ballast.guards.step.precision import Precision
from ballast.guards.step.results import PassResult, Step
from ballast.system import devices


@dataclass(frozen=True)
class StepperState:
    """All that a stepper carries from one step to the next."""

    clip: AdaptiveClip
    precision: Precision
    updates: int
    last_was_applied: bool
    layers: LayerState
    measured: Measurement = field(default_factory=Measurement)


@dataclass(frozen=True)
class Oversight:
    """What the guards of the run, and a trainer, tell a guarded step."""

    ids: Sequence[str] | None = None  # one for each item, for messages
    rate_factor: float = 1.0  # multiplies the learning rate for this update
    loss_limit: float = math.inf  # a higher loss is a fault
    on_fault: Callable[[], None] = lambda: None  # called while the model is as it was before the step
    emission: Callable[[], Tensor | None] = lambda: None  # a scalar on the device, for `Step.emission`


class Stepper(ABC):
    """Takes the place of zero_grad, autocast, backward, clipping and optimizer.step.

    With `defers`, a step ends with its gradients on the weights, and `apply_gradients` makes the update.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        precision: str = "fp32",
        defers: bool = False,
    ) -> None:
        self._model, self._optimizer, self._defers = model, optimizer, defers
        self._clip = AdaptiveClip()
        recurrent = (w for part in model.modules() if isinstance(part, nn.RNNBase) for w in part.parameters())
        self.precision = Precision.named(precision, any(weight.is_cuda for weight in recurrent))
        self._updates, self._measured = 0, Measurement()
        self._last_was_applied = False
        self._weights: dict[str, Tensor] = {}
        self.layers = LayerWatch(model)

    @property
    def weight_names(self) -> list[str]:
        """The weights of the last step, in the order of its gradient norms."""
        return list(self._weights)

    @property
    def rate(self) -> float:
        """The highest learning rate among the optimizer's groups."""
        return max(float(group["lr"]) for group in self._optimizer.param_groups)

    def weights(self) -> list[Tensor]:
        """Returns the weights that the optimizer trains."""
        self._find_weights()
        return list(self._weights.values())

    @abstractmethod
    def step(self, loss_fn: LossFunction, batches: Sequence[Any], oversight: Oversight) -> Step:
        """Minimises the mean loss of the batches' items. A step that is not applied changes no weight."""

    def apply_gradients(self, loss: float) -> Step:
        """Clips the gradients that are on the weights, which are those of `loss`, and makes the update."""
        self._find_weights()
        gradients = [w.new_zeros(1) if w.grad is None else w.grad for w in self._weights.values()]
        return self._apply(PassResult(loss, devices.norms(gradients).tolist()), 1.0)

    def at_highest_scale(self, run: Callable[[str, float], PassResult]) -> tuple[PassResult, float]:
        """Calls `run(precision, scale)` at ever lower loss scales, until the gradient does not overflow."""
        for scale in self.precision.scales():
            result = run(self.precision.name, scale)
            overflowed = math.isfinite(result.loss) and not math.isfinite(result.grad_norm)
            if not overflowed:  # a lower scale cannot mend the forward pass
                break
        return result, scale

    def state(self) -> StepperState:
        """Returns a copy of the state."""
        parts = self._clip, self.precision, self._updates, self._last_was_applied, self.layers.state
        return copy.deepcopy(StepperState(*parts, self._measured))

    def load(self, state: StepperState) -> None:
        self.rewind(state)
        self.precision = copy.copy(state.precision)

    def rewind(self, then: StepperState) -> None:
        """Returns to an earlier state, but keeps what has been learned about the precision."""
        self._clip, self.layers.state = copy.deepcopy((then.clip, then.layers))
        self._updates, self._last_was_applied = then.updates, then.last_was_applied
        self._measured = then.measured

    @abstractmethod
    def _apply(self, result: PassResult, scale: float) -> Step:
        """Clips the gradients, which are `scale` times too large, and makes the update."""

    def _apply_or_defer(self, result: PassResult, scale: float) -> Step:
        if not self._defers:
            return self._apply(result, scale)
        self._clip_gradients(result.grad_norm, math.inf, scale)
        return Step(True, result.loss, result.grad_norm)

    def _clip_gradients(self, norm: float, limit: float, scale: float) -> None:
        factor = (limit / norm if norm > limit else 1.0) / scale
        if factor != 1.0:
            for weight in self._weights.values():
                if weight.grad is not None:
                    weight.grad.mul_(factor)

    def _find_weights(self) -> None:
        """Lists the optimizer's weights by name, anew if a group was added or a lazy layer has been built."""
        trained = [w for group in self._optimizer.param_groups for w in group["params"] if not is_lazy(w)]
        if len(trained) != len(self._weights):
            names = {id(weight): name for name, weight in self._model.named_parameters()}
            order = {key: place for place, key in enumerate(names)}
            trained.sort(key=lambda weight: order.get(id(weight), len(order)))
            self._weights = {names.get(id(w), f"(weight {place})"): w for place, w in enumerate(trained)}
            self.layers.note_new_weights()


class PlainStepper(Stepper):
    """The step of an ordinary loop: a fixed clip, and no skips but those that GradScaler would make."""

    def step(self, loss_fn: LossFunction, batches: Sequence[Any], oversight: Oversight) -> Step:
        self._find_weights()
        items = Items(batches)
        passes = Passes(self._weights, loss_fn, items)
        result, scale = self.at_highest_scale(lambda *settings: passes.run(items.all, *settings))
        if self.precision.name == "fp16" and not math.isfinite(result.grad_norm):
            return Step(False, result.loss, result.grad_norm)
        self.precision.note_success(scale)
        return self._apply_or_defer(result, scale)

    def _apply(self, result: PassResult, scale: float) -> Step:
        self._clip_gradients(result.grad_norm, FIXED_CLIP, scale)
        self._optimizer.step()
        return Step(True, result.loss, result.grad_norm, clipped=result.grad_norm > FIXED_CLIP)
