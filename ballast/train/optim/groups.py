"""The optimizer of a model: its parameter groups, their learning rates, and its state by name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ballast.config.parts import OPTIMIZERS, find_part
from ballast.config.schema import GroupConfig, OptimConfig
from ballast.errors import InputError, some_of
from ballast.models.acoustic import AcousticModel
from ballast.train.optim.schedule import group_rate, learning_rate


@dataclass
class _Group:
    """Weights that share a schedule."""

    weights: dict[str, Tensor]
    config: GroupConfig | None = None  # None for the weights that no entry of optim.groups names
    norms: list[nn.Module] = field(default_factory=list)  # its modules with running statistics
    is_waiting: bool = False  # for its start_share, and frozen until then
    safe_rate: float = math.inf  # a peak that its weights are known to bear, if the model names one


class UnsafePeak(NamedTuple):
    """A group's peak rate, which is above the one that the model names as safe."""

    names: str | None  # of its entry in optim.groups
    rate: float
    safe_rate: float


class Optimization:
    """The optimizer that `optim.name` names, over the weights that are not frozen when it is built."""

    def __init__(self, model: AcousticModel, config: OptimConfig) -> None:
        self._model, self._config = model, config
        self._groups = _find_groups(model, config.groups)
        if config.name == "adamw":  # whose rates those are
            _note_safe_rates(model, self._groups)
        # torch gets two groups for each of ours, since biases and norms have no weight decay.
        halves = [half for group in self._groups for half in _split_by_decay(group, config.weight_decay)]
        optimizer_class = find_part(OPTIMIZERS, config.name, torch.optim.Optimizer)
        self.optimizer: torch.optim.Optimizer = optimizer_class(halves, config)
        self._names = [name for half in halves for name in half["names"]]  # in the order of torch's indices
        self.progress = 0.0  # at which `start_groups` was last called

    def start_groups(self, progress: float) -> None:
        """Freezes the groups that start after this share of the training, and thaws the others.

        All workers must call it with the same value, as they average only the weights that are trained.
        """
        self.progress = progress
        for group in self._groups:
            if group.config and group.is_waiting != (progress < group.config.start_share):
                group.is_waiting = not group.is_waiting
                self._model.set_frozen(list(group.weights.values()), group.norms, group.is_waiting)
                self.optimizer.zero_grad(set_to_none=True)

    def scheduled_rates(self, progress: float, safely: bool = False) -> list[float]:
        """Returns each group's rate at this share of the training. The first is that of `optim.lr`.

        `safely` scales down each schedule whose peak is above the group's safe rate.
        """
        rates = []
        for group in self._groups:
            own = group.config
            rate = group_rate(self._config, own, progress) if own else learning_rate(self._config, progress)
            rates.append(rate / max(1.0, self._peak_of(group) / group.safe_rate) if safely else rate)
        return rates

    def excess_at(self, progress: float) -> float:
        """Returns how many times its safe rate the boldest group is given at this share of the training."""
        rates = zip(self.scheduled_rates(progress), self._groups, strict=True)
        return max(rate / group.safe_rate for rate, group in rates)

    def unsafe_peaks(self) -> list[UnsafePeak]:
        """Lists the groups whose schedule peaks above their safe rate."""
        return [
            UnsafePeak(some_of(g.config.names) if g.config else None, self._peak_of(g), g.safe_rate)
            for g in self._groups
            if self._peak_of(g) > 1.01 * g.safe_rate  # the default is the safe rate, but for rounding
        ]

    def _peak_of(self, group: _Group) -> float:
        return self._config.lr * (group.config.lr_scale if group.config else 1.0)

    @property
    def rates(self) -> list[float]:
        """The rates in force, one for each group."""
        return [half["lr"] for half in self.optimizer.param_groups[::2]]

    def set_rates(self, rates: Sequence[float]) -> None:
        for place, half in enumerate(self.optimizer.param_groups):
            half["lr"] = rates[place // 2]

    def state(self) -> dict[str, Tensor]:
        """Returns the optimizer's tensors under names such as `network.output.weight.exp_avg`."""
        by_index = self.optimizer.state_dict()["state"]
        return {
            f"{self._names[index]}.{key}": tensor
            for index, tensors in by_index.items()
            for key, tensor in tensors.items()
            if tensor is not None
        }

    def load(self, state: Mapping[str, Tensor]) -> None:
        """Gives the optimizer these tensors to keep and change. A weight that `state` lacks starts afresh."""
        indices = {name: index for index, name in enumerate(self._names)}
        by_index: dict[int, dict[str, Tensor]] = {}
        for full_name, tensor in state.items():
            name, _, key = full_name.rpartition(".")
            if name not in indices:
                raise InputError(
                    f"the stored optimizer trained {name}, which this model lacks or freezes; "
                    "restore the class as it was in training."
                )
            by_index.setdefault(indices[name], {})[key] = tensor
        # torch would copy them all. It gets empty ones, which show the device and the type that it wants.
        empty = {
            index: {key: tensor.new_empty(0) if tensor.ndim else tensor for key, tensor in tensors.items()}
            for index, tensors in by_index.items()
        }
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({"state": empty, "param_groups": groups})
        weights = [weight for half in self.optimizer.param_groups for weight in half["params"]]
        for index, tensors in by_index.items():
            loaded = self.optimizer.state[weights[index]]
            loaded |= {key: tensor.to(loaded[key]) for key, tensor in tensors.items() if tensor.ndim}


def frozen_at_start(model: AcousticModel, config: OptimConfig) -> dict[str, Tensor]:
    """Returns the weights of a newly built model that its first step does not train, by name."""
    late = [g for g in _find_groups(model, config.groups) if g.config and g.config.start_share]
    waiting = {id(weight) for group in late for weight in group.weights.values()}
    return {
        name: weight
        for name, weight in model.state_dict(keep_vars=True).items()
        if isinstance(weight, nn.Parameter) and (not weight.requires_grad or id(weight) in waiting)
    }


def state_per_weight(config: OptimConfig) -> float:
    """Returns how many numbers the optimizer keeps for each one that it trains, from a step on a matrix."""
    weight = nn.Parameter(torch.ones(64, 64))
    weight.grad = torch.ones_like(weight)
    halves = _split_by_decay(_Group({"weight": weight}), config.weight_decay)
    optimizer = find_part(OPTIMIZERS, config.name, torch.optim.Optimizer)(halves, config)
    with torch.random.fork_rng(devices=[]):
        optimizer.step()
    return sum(t.numel() for t in optimizer.state[weight].values() if t is not None) / weight.numel()


def _find_groups(model: AcousticModel, configs: Sequence[GroupConfig]) -> list[_Group]:
    """Gives each trained weight to the first entry that names it. The rest form the first group."""
    rest: dict[str, Tensor] = {
        name: weight for name, weight in model.named_parameters() if weight.requires_grad
    }
    groups, taken_norms = [], set[nn.Module]()
    for config in configs:
        weights, norms = model.select(config.names, "optim.groups")
        named = set(map(id, weights))
        own = {name: rest.pop(name) for name, weight in list(rest.items()) if id(weight) in named}
        if not own:
            raise InputError(
                f"optim.groups names {some_of(config.names)}, whose weights are all frozen or in an earlier "
                "group; remove that entry, or put it first."
            )
        groups.append(_Group(own, config, [norm for norm in norms if norm not in taken_norms]))
        taken_norms.update(norms)
    if configs and not rest and all(config.start_share for config in configs):
        raise InputError("optim.groups leaves nothing to train at the start; lower a start_share to 0.")
    return [_Group(rest), *groups]


def _note_safe_rates(model: AcousticModel, groups: Sequence[_Group]) -> None:
    """Gives each group the lowest of the safe rates that the network names for its weights."""
    for module, rate in getattr(model.network, "safe_rates", {}).items():
        for group in groups:
            if any(name.startswith(f"network.{module}.") for name in group.weights):
                group.safe_rate = min(group.safe_rate, rate)


def _split_by_decay(group: _Group, weight_decay: float) -> list[dict[str, Any]]:
    matrices = {name: weight for name, weight in group.weights.items() if weight.ndim > 1}
    others = {name: weight for name, weight in group.weights.items() if weight.ndim <= 1}
    return [
        {"params": list(weights.values()), "names": list(weights), "weight_decay": decay}
        for weights, decay in ((matrices, weight_decay), (others, 0.0))
    ]
