"""Forward and backward passes over a step's items, each from the same buffers, and what came of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ballast.guards.step.items import Items
from ballast.guards.step.tracing import Origin, Trace, owner_of, trace
from ballast.system import devices, memory

# A running variance that leaps while the loss stays calm would ruin evaluation for hundreds of steps.
_BUFFER_LEAP = 30.0
FAULTS = {
    "loss": "a non-finite loss",
    "gradient": "a non-finite gradient",
    "buffers": "runaway buffers",
    "spike": "a diverging loss",
    "memory": "a lack of memory",
}


@dataclass(frozen=True)
class Outcome:
    loss: float = math.nan  # the mean over the items
    grad_norms: list[float] = field(default_factory=list)  # of each weight
    fault: str | None = None  # a key of FAULTS
    suspects: list[int] = field(default_factory=list)  # items that this pass points to
    origin: Origin | None = None
    pieces: int = 0  # how many pieces it took to fit in memory, if the batches did not
    gauge: float | None = None
    changes: list[float] | None = None  # of each weight, if the update has been made already

    @property
    def grad_norm(self) -> float:
        return math.hypot(*self.grad_norms)


# (the gradient's norm, whether the pass is faulty) -> the norm of each weight's change; all on the device
Update = Callable[[Tensor, Tensor], Tensor]


class Passes:
    """`loss_limit` is infinite while nothing is known of what is usual. None lets every fault through.

    `gauge` gives a scalar that `loss_fn` has left on the device, to be read with the rest.
    """

    def __init__(
        self,
        model: nn.Module,
        weights: Mapping[str, Tensor],
        loss_fn: Callable[[Any], Tensor],
        items: Items,
        loss_limit: float | None,
        watch_buffers: bool = False,
        gauge: Callable[[], Tensor | None] = lambda: None,
    ) -> None:
        self._model, self._weights, self._loss_fn, self._items = model, weights, loss_fn, items
        self._device = next(iter(weights.values())).device
        self._loss_limit, self._gauge = loss_limit, gauge
        self._leap = _BUFFER_LEAP if watch_buffers else math.inf
        buffers = model.named_buffers() if loss_limit is not None else ()
        self._buffers = {name: (buffer, buffer.clone()) for name, buffer in buffers}
        self._is_dirty = False
        self._most_at_once = len(items.all)

    def run(
        self, items: Sequence[int], precision: str, scale: float = 1.0, update: Update | None = None
    ) -> Outcome:
        """Leaves the gradient of the items' mean loss, times `scale`, on the weights.

        `update` is called before the device is read, so that a sound step needs no second read.
        """
        batches = self._items.by_batch(items)
        while True:
            self.undo()
            self._is_dirty = True
            size = self._most_at_once
            parts = [batch[start : start + size] for batch in batches for start in range(0, len(batch), size)]
            losses: list[Tensor] = []
            try:
                for part in parts:
                    losses.append(self._backward(part, precision, scale * len(part) / len(items)))
                break
            except (RuntimeError, MemoryError) as error:
                if self._loss_limit is None or not memory.is_out_of_memory(error):
                    raise
            # Only out here is the failed pass released, with the exception that held its frames.
            memory.release_memory(self._device)
            failed = parts[min(len(losses), len(parts) - 1)]
            if len(failed) == 1:
                return Outcome(fault="memory", suspects=failed)
            self._most_at_once = math.ceil(len(failed) / 2)
        return self._judge(torch.cat(losses), items, scale, len(parts) * (len(parts) > len(batches)), update)

    def run_traced(self, items: Sequence[int], precision: str, scale: float = 1.0) -> tuple[Outcome, Trace]:
        with trace(self._model, scale) as record:
            return self.run(items, precision, scale), record

    def undo(self) -> None:
        """Clears the gradients, and puts the buffers back as they were before the step."""
        for weight in self._weights.values():
            weight.grad = None
        if self._is_dirty:
            for name, (buffer, before) in self._buffers.items():
                # A module may have put another tensor, even of another size, in the buffer's place.
                owner, _, own = name.rpartition(".")
                setattr(self._model.get_submodule(owner), own, buffer)
                buffer.data = before.clone() if buffer.shape != before.shape else buffer.data.copy_(before)
        self._is_dirty = False

    def _backward(self, part: Sequence[int], precision: str, weight: float) -> Tensor:
        """Returns a loss for each item, which is the same for all if `loss_fn` does not tell them apart."""
        with devices.autocast(self._device, precision):
            losses = self._loss_fn(self._items.take(part)).float()
        (losses.mean() * weight).backward()
        return losses.detach() if losses.shape == (len(part),) else losses.detach().mean().expand(len(part))

    def _judge(
        self, losses: Tensor, items: Sequence[int], scale: float, pieces: int, update: Update | None
    ) -> Outcome:
        nothing = losses.new_zeros(1)
        gradients = [nothing if weight.grad is None else weight.grad for weight in self._weights.values()]
        pairs = {
            name: (before, now)
            for name, (_, before) in self._buffers.items()
            if before.is_floating_point() and (now := self._model.get_buffer(name)).shape == before.shape
        }
        norms = devices.norms([*gradients, *(tensor for pair in pairs.values() for tensor in pair)])
        mean, gauge = (
            losses.mean()[None].to(norms.device),
            None if self._loss_limit is None else self._gauge(),
        )
        numbers = [mean, norms, (nothing if gauge is None else gauge.float().reshape(1)).to(norms.device)]
        if update:
            of_weights, of_buffers = norms.double().split([len(gradients), 2 * len(pairs)])
            is_faulty = self._is_faulty(mean.double()[0], of_weights, of_buffers)
            numbers.append(update(of_weights.norm() / scale, is_faulty))
        loss, *read = torch.cat(numbers).tolist()  # the one read of the device
        grad_norms, sizes = (
            [size / scale for size in read[: len(gradients)]],
            read[len(gradients) : len(norms)],
        )
        if self._loss_limit is None:
            return Outcome(loss, grad_norms)

        runaway = [
            Origin(owner_of(name), f"the norm of the buffer {name} went from {before:.2g} to {now:.2g}")
            for name, before, now in zip(pairs, sizes[::2], sizes[1::2], strict=True)
            # One that never was finite, such as a stored attention mask, is no fault.
            if math.isfinite(before) and not (math.isfinite(now) and now <= self._leap * (before + 1))
        ]
        origin = runaway[0] if runaway else None
        if not math.isfinite(loss) or loss > self._loss_limit:
            is_bad = ~losses.isfinite() if not math.isfinite(loss) else losses > self._loss_limit
            suspects = [item for item, bad in zip(items, is_bad.tolist(), strict=True) if bad]
            return Outcome(loss, grad_norms, "spike" if math.isfinite(loss) else "loss", suspects, origin)
        if broken := [
            n for n, size in zip(self._weights, grad_norms, strict=True) if not math.isfinite(size)
        ]:
            # Gradients flow from the last layer to the first, so the last that is hit is nearest the cause.
            origin = origin or Origin(owner_of(broken[-1]), f"the gradient of {broken[-1]} is not finite")
            return Outcome(loss, grad_norms, "gradient", origin=origin)
        if runaway:
            return Outcome(loss, grad_norms, "buffers", origin=origin, pieces=pieces)
        gauged, *changes = read[len(norms) :]
        return Outcome(
            loss, grad_norms, pieces=pieces, gauge=None if gauge is None else gauged, changes=changes or None
        )

    def _is_faulty(self, loss: Tensor, grad_norms: Tensor, buffer_norms: Tensor) -> Tensor:
        """What `_judge` will find, but on the device. In fp64 like it, so that the two always agree."""
        before, now = buffer_norms[::2], buffer_norms[1::2]
        has_run_away = before.isfinite() & ~(now.isfinite() & (now <= self._leap * (before + 1)))
        is_sound = loss.isfinite() & grad_norms.isfinite().all() & ~has_run_away.any()
        return ~is_sound | (loss > (math.inf if self._loss_limit is None else self._loss_limit))
