"""One optimizer step that cannot poison the model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ballast.guards.clipping import FIXED_CLIP, AdaptiveClip
from ballast.guards.loss_scale import LossScale
from ballast.tensors import flatten_floats, turned_non_finite

Batch = TypeVar("Batch")


@dataclass(frozen=True)
class StepResult:
    loss: float
    grad_norm: float  # before clipping
    fault: str | None = None  # what was not finite, if the step was skipped: loss, gradient or buffers
    bad_items: list[int] = field(default_factory=list)  # whose loss was not finite, counted over all batches


class Guard:
    """Takes the place of zero_grad, backward, clipping and optimizer.step.

    Example:
        guard = Guard(model, optimizer)
        for batch in loader:
            result = guard.step(lambda batch: losses_of(model, batch), batch)

    A disabled guard is a plain loop: a fixed clip, and no step is skipped unless the loss is scaled,
    where torch's own GradScaler would skip it too.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        enabled: bool = True,
        scale_loss: bool = False,
    ) -> None:
        self._model = model
        self._optimizer = optimizer
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._enabled = enabled
        self._may_skip = enabled or scale_loss
        self._clip = AdaptiveClip()
        self._loss_scale = LossScale(scale_loss)

    def step(self, loss_fn: Callable[[Batch], Tensor], *batches: Batch) -> StepResult:
        """Minimises the sum of what `loss_fn` returns for all `batches`: a scalar, or one loss per item.

        A skipped step leaves weights, optimizer and buffers as they were.
        """
        buffers = (
            {name: buffer.clone() for name, buffer in self._model.named_buffers()} if self._enabled else {}
        )
        for scale in self._loss_scale.attempts():
            result = self._attempt(loss_fn, batches, scale, buffers)
            if result.fault is None:
                self._loss_scale.worked(scale)
                self._update(result.grad_norm, scale)
                break
            for name, before in buffers.items():
                self._model.get_buffer(name).detach().copy_(before)
            if result.fault != "gradient":
                break  # a lower scale cannot mend the forward pass
        return result

    def state_dict(self) -> dict[str, Any]:
        return {"clip": self._clip.state_dict(), "loss_scale": self._loss_scale.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._clip.load_state_dict(state["clip"])
        self._loss_scale.load_state_dict(state["loss_scale"])

    def _attempt(
        self,
        loss_fn: Callable[[Batch], Tensor],
        batches: Sequence[Batch],
        scale: float,
        buffers: dict[str, Tensor],
    ) -> StepResult:
        self._optimizer.zero_grad(set_to_none=True)
        parts = []
        for batch in batches:
            part = loss_fn(batch)
            (part.sum() * scale).backward()
            parts.append(part.detach().float().reshape(-1))
        losses = torch.cat(parts)
        device = losses.device
        # A running variance can overflow while the loss stays finite, and would then ruin evaluation.
        buffers_broke = turned_non_finite(
            flatten_floats(buffers.values(), device),
            flatten_floats(map(self._model.get_buffer, buffers), device),
        )
        scaled_norm = torch.stack([gradient.norm() for gradient in self._gradients()]).norm()
        # One read of the device for all three.
        loss, norm, broke = torch.stack([losses.sum(), scaled_norm / scale, buffers_broke.float()]).tolist()
        if not self._may_skip:
            return StepResult(loss, norm)
        if not math.isfinite(loss):
            return StepResult(loss, norm, "loss", (~losses.isfinite()).nonzero().flatten().tolist())
        return StepResult(loss, norm, "buffers" if broke else None if math.isfinite(norm) else "gradient")

    def _update(self, norm: float, scale: float) -> None:
        limit = self._clip.limit if self._enabled else FIXED_CLIP
        self._clip.observe(norm)
        factor = (limit / norm if norm > limit else 1.0) / scale
        if factor != 1.0:
            for gradient in self._gradients():
                gradient.mul_(factor)
        self._optimizer.step()

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]
