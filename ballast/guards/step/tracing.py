"""Watches every module during a pass, to find the first whose output or gradient goes bad."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ballast.guards.step.items import tensors_in

WHOLE_MODEL = "(the model)"
_HUGE = 1e4  # far above healthy activations and gradients, and just below where fp16 overflows


@dataclass(frozen=True)
class Origin:
    """Where a fault began: the module, and a description of what went wrong there."""

    module: str | None  # None if it lies outside the model
    what: str

    def __str__(self) -> str:
        return self.what


class Trace:
    """Holds the largest magnitude of each tensor that passed between modules, in the order of computation."""

    def __init__(self, loss_scale: float) -> None:
        self._loss_scale = loss_scale
        self._seen: list[tuple[float, str | None, str]] = []  # magnitude, module, what it is the magnitude of
        self._open: list[str] = []  # the modules that are running, outermost first
        self._users: dict[int, list[Any]] = {}  # id of a tensor -> [tensor, the module that consumes it]
        self._last_output: tuple[Any, ...] = ()

    def output_is_huge(self) -> bool:
        """Returns whether the model's last output is finite, but far above healthy values."""
        return any(_HUGE < size < math.inf for size, *_ in self._last_output)

    def origin(self) -> Origin | None:
        """Returns where the first non-finite value arose, or else the first huge one, or else None."""
        broken = [entry for entry in self._seen if not math.isfinite(entry[0])]
        if broken and broken[0][1] is None and self.output_is_huge():
            broken = []  # the loss only overflows on what the model gave it
        for size, module, what in broken or [entry for entry in self._seen if entry[0] > _HUGE]:
            return Origin(module, f"{what} {'is not finite' if broken else f'reaches {size:.2g}'}")
        return None

    def _enter(self, name: str, module: nn.Module, inputs: Any) -> None:
        parent = self._open[-1] if self._open else None
        self._look(inputs, parent, f"what {parent} passes to {name}" if parent else "the model's input")
        for own, weight in module.named_parameters(recurse=False):
            self._look(weight, name, f"the weight {own if name == WHOLE_MODEL else f'{name}.{own}'}")
        self._open.append(name)
        self._follow_gradients(inputs, name)

    def _leave(self, name: str, _module: nn.Module, _inputs: Any, outputs: Any) -> None:
        self._open.pop()
        count = len(self._seen)
        self._look(outputs, name, f"the output of {name}")
        self._last_output = tuple(self._seen[count:])
        self._follow_gradients(outputs, self._open[-1] if self._open else None)

    def _follow_gradients(self, tensors: Any, user: str | None) -> None:
        # A tensor's gradient is the work of whichever module took it last.
        for tensor in tensors_in(tensors):
            if tensor.grad_fn is not None:
                if id(tensor) not in self._users:
                    tensor.register_hook(partial(self._look_back, id(tensor)))
                self._users[id(tensor)] = [tensor, user]

    def _look_back(self, key: int, gradient: Tensor | None) -> None:
        if key in self._users:
            user = self._users[key][1]
            self._look(gradient, user, f"the gradient from {user or 'the loss'}", is_gradient=True)

    def _look_at_weight_gradient(self, name: str, gradient: Tensor) -> None:
        self._look(gradient, owner_of(name), f"the gradient of {name}", is_gradient=True)

    def _look(self, tensors: Any, module: str | None, what: str, is_gradient: bool = False) -> None:
        for tensor in tensors_in(tensors):
            if not is_lazy(tensor) and tensor.is_floating_point() and tensor.numel() and not tensor.is_sparse:
                values = tensor.detach().float()
                # Masks hold minus infinity or -1e9 on purpose, so the forward pass is judged by its maxima.
                size = values.abs().max().item() / self._loss_scale if is_gradient else values.max().item()
                self._seen.append((max(size, 0.0), module, what))


def owner_of(tensor_name: str) -> str:
    """Returns the name of the module that holds a parameter or a buffer."""
    return tensor_name.rpartition(".")[0] or WHOLE_MODEL


@contextmanager
def trace(model: nn.Module, loss_scale: float = 1.0) -> Iterator[Trace]:
    """Hooks every module and weight for the length of the `with` block, and yields the `Trace` they fill.

    It reads the device at every module, which is slow, so it is only for repeating a step that has failed.
    """
    record = Trace(loss_scale)
    with ExitStack() as hooks:
        hooks.callback(record._users.clear)
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                name = name or WHOLE_MODEL
                hooks.enter_context(module.register_forward_pre_hook(partial(record._enter, name)))
                hooks.enter_context(module.register_forward_hook(partial(record._leave, name)))
        for name, weight in model.named_parameters():
            if weight.requires_grad and not is_lazy(weight):
                hooks.enter_context(weight.register_hook(partial(record._look_at_weight_gradient, name)))
        yield record
