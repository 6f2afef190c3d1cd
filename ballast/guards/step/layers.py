"""Each layer's weights and gradients over time, to say which has changed since training was healthy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from ballast.guards.run.detectors import Alarm
from ballast.guards.step.tracing import Origin, owner_of
from ballast.system import devices

_WEIGHT_RATIO = 3.0
_GRADIENT_RATIO = 3.0
_LEAP = 30.0
_GRADIENT_MEMORY = 0.9
_SMALLEST_RMS = 0.01  # for a model that starts from zeros
_TINY = 1e-12


@dataclass(frozen=True)
class LayerNorms:
    """Norms by the tensor's name, in the model's order."""

    weights: Mapping[str, float]
    gradients: Mapping[str, float]  # a running mean, before clipping


class LayerWatch:
    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._never_finite = set(self._non_finite_names())  # such as a stored attention mask
        self._gradients: dict[str, float] = {}
        self._inspected = self._weight_norms()
        self._first_sizes = {
            name: max(self._inspected[name], _SMALLEST_RMS * math.sqrt(weight.numel()))
            for name, weight in model.named_parameters()
            if weight.ndim > 1 and name in self._inspected
        }

    def observe(self, gradient_norms: Mapping[str, float]) -> None:
        old, keep = self._gradients, _GRADIENT_MEMORY
        self._gradients = {
            n: keep * old.get(n, norm) + (1 - keep) * norm for n, norm in gradient_norms.items()
        }

    def relative_change(self, changes: Mapping[str, float]) -> float:
        """Against the first size, since at too high a rate the weights grow until any update seems small."""
        names = [name for name in self._first_sizes if name in changes]
        size = math.hypot(*(self._first_sizes[name] for name in names))
        return math.hypot(*(changes[name] for name in names)) / size if size else 0.0

    def norms(self) -> LayerNorms:
        return LayerNorms(self._weight_norms(), dict(self._gradients))

    def non_finite(self) -> Origin | None:
        broken = (name for name in self._non_finite_names() if name not in self._never_finite)
        return next((Origin(owner_of(name), f"{name} is not finite") for name in broken), None)

    def inspect(self, remember: bool) -> Origin | None:
        """Finds damage that the loss may hide: a norm behind a layer undoes any scaling of its weights."""
        if broken := self.non_finite():
            return broken
        norms = self._weight_norms()
        for name, before in self._inspected.items():
            if before > 1 and norms[name] > _LEAP * before:
                return Origin(
                    owner_of(name), f"the norm of {name} went from {before:.3g} to {norms[name]:.3g}"
                )
        if remember:
            self._inspected = norms
        return None

    def state_dict(self) -> dict[str, Any]:
        return {"gradients": self._gradients, "inspected": self._inspected, "first_sizes": self._first_sizes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._gradients, self._inspected = state["gradients"], state["inspected"]
        self._first_sizes = state["first_sizes"]

    def _weight_norms(self) -> dict[str, float]:
        weights = {n: w for n, w in self._model.named_parameters() if n not in self._never_finite}
        return dict(zip(weights, devices.norms(list(weights.values())).tolist(), strict=True))

    def _non_finite_names(self) -> list[str]:
        tensors: list[tuple[str, Tensor]] = [*self._model.named_parameters(), *self._model.named_buffers()]
        return [name for name, tensor in tensors if not tensor.isfinite().all()]


def explain(alarm: Alarm, then: LayerNorms, now: LayerNorms) -> Alarm:
    """Adds the layer that has changed the most, unless the alarm names one or blames the rate."""
    if alarm.module or alarm.highest_rate is not None:
        return alarm
    weight, gradient = _changed_weight(then, now), _grown_gradient(then, now)
    origin = gradient or weight if alarm.cause in ("creep", "climb") else weight or gradient
    return replace(alarm, evidence=f"{alarm.evidence}; {origin}", module=origin.module) if origin else alarm


def _changed_weight(then: LayerNorms, now: LayerNorms) -> Origin | None:
    # Adding 0.1 keeps a bias that started at zero from seeming to have grown without bound.
    ratios = {name: (norm + 0.1) / (then.weights[name] + 0.1) for name, norm in now.weights.items()}
    name = max(ratios, key=lambda name: abs(math.log(ratios[name])) if ratios[name] > 0 else 0)
    if not abs(math.log(ratios[name])) > math.log(_WEIGHT_RATIO):
        return None
    return Origin(
        owner_of(name), f"the norm of {name} went from {then.weights[name]:.3g} to {now.weights[name]:.3g}"
    )


def _grown_gradient(then: LayerNorms, now: LayerNorms) -> Origin | None:
    growth = {
        name: math.log((norm + _TINY) / then.gradients[name])
        for name, norm in now.gradients.items()
        if then.gradients.get(name, 0) > _TINY
    }
    most = max(growth.values(), default=0)
    if most < math.log(_GRADIENT_RATIO):
        return None
    # Every layer below the cause inherits its gradient, so the cause is the last that grew about as much.
    name = [name for name in growth if growth[name] >= 0.75 * most][-1]
    return Origin(
        owner_of(name),
        f"the gradient of {name} went from {then.gradients[name]:.2g} to {now.gradients[name]:.2g}",
    )
