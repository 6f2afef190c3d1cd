"""Follows each layer's weights and gradients, to find damage that the loss does not show."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ballast.guards.step.tracing import Origin, owner_of
from ballast.system import devices

_LEAP = 30.0
_GRADIENT_MEMORY = 0.9


@dataclass(frozen=True)
class LayerNorms:
    """The norms of a model's tensors at one moment, by name and in the model's order."""

    weights: Mapping[str, float]
    gradients: Mapping[str, float]  # a running mean, before clipping


@dataclass
class LayerState:
    """What a `LayerWatch` remembers, as norms by the tensor's name."""

    gradients: dict[str, float]  # a running mean, before clipping
    inspected: dict[str, float]  # the weights at the last restore point
    first_sizes: dict[str, float]  # the matrices when training began, or as torch would have initialised them
    earlier: dict[str, float] = field(default_factory=dict)  # the matrices, one restore point before
    is_first: bool = True  # whether `inspected` still holds the first weights


class LayerWatch:
    """Follows the norm of each tensor's weights and gradients."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._never_finite = set(self._non_finite_names())  # such as a stored attention mask
        self.state = LayerState({}, {}, {})
        self.note_new_weights()

    def note_new_weights(self) -> None:
        """Records the size of each weight that it has not seen before, such as that of a lazy layer."""
        weights = dict(self._model.named_parameters())
        if weights.keys() <= self.state.inspected.keys() | self._never_finite:
            return  # without a read of the device
        for name, norm in self._weight_norms().items():
            self.state.inspected.setdefault(name, norm)
            if weights[name].ndim > 1:
                # A matrix that starts at zero has no size of its own. Torch gives each row a norm of 1/√3.
                self.state.first_sizes.setdefault(name, max(norm, math.sqrt(len(weights[name]) / 3)))

    def observe(self, gradient_norms: Mapping[str, float]) -> None:
        """Adds a step's gradient norms to their running means."""
        old, keep = self.state.gradients, _GRADIENT_MEMORY
        self.state.gradients = {
            n: keep * old.get(n, norm) + (1 - keep) * norm for n, norm in gradient_norms.items()
        }

    def update_size(self, changes: Mapping[str, float]) -> float:
        """Returns the norm of the changes of the matrices that moved, as a share of their first size.

        The present size would not do: at too high a rate, the weights grow until any update seems small.
        """
        names = [name for name in self.state.first_sizes if changes.get(name)]
        size = math.hypot(*(self.state.first_sizes[name] for name in names))
        return math.hypot(*(changes[name] for name in names)) / size if size else 0.0

    def norms(self) -> LayerNorms:
        return LayerNorms(self._weight_norms(), dict(self.state.gradients))

    def non_finite(self) -> Origin | None:
        """Returns the first tensor that has stopped being finite, if any."""
        broken = (name for name in self._non_finite_names() if name not in self._never_finite)
        return next((Origin(owner_of(name), f"{name} is not finite") for name in broken), None)

    def inspect(self, remember: bool) -> Origin | None:
        """Returns a tensor that is not finite, or has grown 30-fold since the last remembered inspection.

        The loss may hide such damage, because a norm behind a layer undoes any scaling of its weights.
        """
        if broken := self.non_finite():
            return broken
        norms = self._weight_norms()
        for name, before in self.state.inspected.items():
            if before > 1 and norms[name] > _LEAP * before:
                return Origin(
                    owner_of(name), f"the norm of {name} went from {before:.3g} to {norms[name]:.3g}"
                )
        if remember:
            # The first weights are no measure, since the first steps may change a norm severalfold.
            names = () if self.state.is_first else self.state.first_sizes
            self.state.earlier = {name: self.state.inspected[name] for name in names}
            self.state.inspected, self.state.is_first = norms, False
        return None

    def _weight_norms(self) -> dict[str, float]:
        weights = {
            n: w for n, w in self._model.named_parameters() if n not in self._never_finite and not is_lazy(w)
        }
        return dict(zip(weights, devices.norms([*weights.values()]).tolist(), strict=True)) if weights else {}

    def _non_finite_names(self) -> list[str]:
        tensors: list[tuple[str, Tensor]] = [*self._model.named_parameters(), *self._model.named_buffers()]
        return [name for name, tensor in tensors if not is_lazy(tensor) and not tensor.isfinite().all()]
