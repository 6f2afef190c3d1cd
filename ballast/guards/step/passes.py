"""Forward and backward passes over a step's items: plain ones, and ones that are checked for faults."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ballast.guards.step.buffers import SavedBuffers
from ballast.guards.step.items import Items
from ballast.guards.step.results import Fault, PassResult
from ballast.guards.step.tracing import Origin, Trace, owner_of, trace
from ballast.system import devices, memory

# A running variance that leaps while the loss stays calm would ruin evaluation for hundreds of steps.
_BUFFER_LEAP = 30.0

LossFunction = Callable[[Any], Tensor]
# (the loss, the gradient's norm, whether the pass is faulty) -> each weight's change; all on the device
Update = Callable[[Tensor, Tensor, Tensor], Tensor]


class Passes:
    """Computes the loss and the gradient of any of a step's items, and checks nothing."""

    def __init__(self, weights: Mapping[str, Tensor], loss_fn: LossFunction, items: Items) -> None:
        self._weights, self._loss_fn, self._items = weights, loss_fn, items
        self._device = next(iter(weights.values())).device

    def run(self, items: Sequence[int], precision: str, scale: float = 1.0) -> PassResult:
        """Leaves the gradient of the items' mean loss, times `scale`, on the weights."""
        self.undo()
        parts = self._items.by_batch(items)
        losses = torch.cat([self._backward(p, precision, scale * len(p) / len(items)) for p in parts])
        norms = devices.norms(self._gradients(losses.new_zeros(1)))
        loss, *sizes = torch.cat([losses.mean()[None].to(norms.device), norms]).tolist()
        return PassResult(loss, [size / scale for size in sizes])

    def undo(self) -> None:
        """Clears the gradients."""
        for weight in self._weights.values():
            weight.grad = None

    def _backward(self, part: Sequence[int], precision: str, weight: float) -> Tensor:
        """Returns a loss for each item, which is the same for all if `loss_fn` does not tell them apart."""
        with devices.autocast(self._device, precision):
            losses = self._loss_fn(self._items.take(part)).float()
        (losses.mean() * weight).backward()
        return losses.detach() if losses.shape == (len(part),) else losses.detach().mean().expand(len(part))

    def _gradients(self, missing: Tensor) -> list[Tensor]:
        return [missing if weight.grad is None else weight.grad for weight in self._weights.values()]


class CheckedPasses(Passes):
    """Passes that name their fault, start from the same buffers, and split a batch that lacks memory.

    A loss above `loss_limit` is a fault. `emission` gives a scalar that `loss_fn` has left on the device,
    which is read together with the other numbers.
    """

    def __init__(
        self,
        model: nn.Module,
        weights: Mapping[str, Tensor],
        loss_fn: LossFunction,
        items: Items,
        loss_limit: float,
        has_settled: bool = False,
        emission: Callable[[], Tensor | None] = lambda: None,
    ) -> None:
        super().__init__(weights, loss_fn, items)
        self._model, self._loss_limit, self._emission = model, loss_limit, emission
        self._has_settled, self._leap = has_settled, _BUFFER_LEAP if has_settled else math.inf
        self._buffers = SavedBuffers(model)
        self._is_dirty = False
        self._most_at_once = len(items.all)

    def run(
        self, items: Sequence[int], precision: str, scale: float = 1.0, update: Update | None = None
    ) -> PassResult:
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
                failed = parts[min(len(losses), len(parts) - 1)]
                # If one item fails in a model that has hardly run yet, an unsure sign has another cause.
                if not memory.is_out_of_memory(error, is_likely=self._has_settled or len(failed) > 1):
                    raise
            # Only out here is the failed pass released, with the exception that held its frames.
            memory.release_memory(self._device)
            if len(failed) == 1:
                return PassResult(fault=Fault.MEMORY, suspects=failed)
            self._most_at_once = math.ceil(len(failed) / 2)
        pieces = len(parts) if len(parts) > len(batches) else 0
        return self._check(torch.cat(losses), items, scale, pieces, update)

    def run_traced(
        self, items: Sequence[int], precision: str, scale: float = 1.0
    ) -> tuple[PassResult, Trace]:
        """Runs a pass while watching every module's output and gradient."""
        with trace(self._model, scale) as record:
            return self.run(items, precision, scale), record

    def undo(self) -> None:
        """Clears the gradients, and puts the buffers back as they were before the step."""
        super().undo()
        if self._is_dirty:
            self._buffers.restore()
        self._is_dirty = False

    def _check(
        self, losses: Tensor, items: Sequence[int], scale: float, pieces: int, update: Update | None
    ) -> PassResult:
        """Reads the numbers of a finished pass from the device, all at once, and looks for a fault."""
        nothing = losses.new_zeros(1)
        gradients = self._gradients(nothing)
        pairs = {
            name: (before, now)
            for name, before in self._buffers.values.items()
            if before.is_floating_point() and (now := self._model.get_buffer(name)).shape == before.shape
        }
        norms = devices.norms([*gradients, *(tensor for pair in pairs.values() for tensor in pair)])
        mean, emission = losses.mean()[None].to(norms.device), self._emission()
        numbers = [
            mean,
            norms,
            (nothing if emission is None else emission.float().reshape(1)).to(norms.device),
        ]
        if update:
            of_weights, of_buffers = norms.double().split([len(gradients), 2 * len(pairs)])
            is_faulty = self._is_faulty(mean.double()[0], of_weights, of_buffers)
            numbers.append(update(mean.double()[0], of_weights.norm() / scale, is_faulty))
        loss, *read = torch.cat(numbers).tolist()  # the one read of the device
        grad_norms = [size / scale for size in read[: len(gradients)]]
        sizes = read[len(gradients) : len(norms)]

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
            fault = Fault.SPIKE if math.isfinite(loss) else Fault.LOSS
            return PassResult(loss, grad_norms, fault, suspects, origin)
        if broken := [
            n for n, size in zip(self._weights, grad_norms, strict=True) if not math.isfinite(size)
        ]:
            # Gradients flow from the last layer to the first, so the last that is hit is nearest the cause.
            origin = origin or Origin(owner_of(broken[-1]), f"the gradient of {broken[-1]} is not finite")
            return PassResult(loss, grad_norms, Fault.GRADIENT, origin=origin)
        if runaway:
            return PassResult(loss, grad_norms, Fault.BUFFERS, origin=origin, pieces=pieces)
        emitted, *changes = read[len(norms) :]
        return PassResult(
            loss,
            grad_norms,
            pieces=pieces,
            emission=None if emission is None else emitted,
            changes=changes if update else None,
        )

    def _is_faulty(self, loss: Tensor, grad_norms: Tensor, buffer_norms: Tensor) -> Tensor:
        """Computes on the device whether `_check` will find a fault. Both use fp64, so they always agree."""
        before, now = buffer_norms[::2], buffer_norms[1::2]
        has_run_away = before.isfinite() & ~(now.isfinite() & (now <= self._leap * (before + 1)))
        is_sound = loss.isfinite() & grad_norms.isfinite().all() & ~has_run_away.any()
        return ~is_sound | (loss > self._loss_limit)
