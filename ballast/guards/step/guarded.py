"""An optimizer step that cannot poison the model: it is checked, and after a fault redone or skipped."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ballast.errors import some_of
from ballast.guards.step.clipping import FIXED_CLIP, LARGEST_ALLOWANCE, Measurement, UpdateCap
from ballast.guards.step.culprits import find_culprits
from ballast.guards.step.items import Items
from ballast.guards.step.passes import CheckedPasses, LossFunction
from ballast.guards.step.results import Fault, PassResult, Step, StepEvent
from ballast.guards.step.stepper import Oversight, Stepper
from ballast.storage.events import EventKind
from ballast.system import compat

_SETTLING_STEPS = 10  # running statistics leap while they leave their initial values
_MEASURE_EVERY = 8  # updates, at least


class GuardedStepper(Stepper):
    """Checks each pass, clips adaptively and caps the update. It redoes a faulty step in the mildest way."""

    _cap: UpdateCap
    _measuring: Measurement  # of the update in hand
    _rate_factor = 1.0
    _clip_ceiling = math.inf

    def step(self, loss_fn: LossFunction, batches: Sequence[Any], oversight: Oversight) -> Step:
        items, ids = Items(batches), oversight.ids
        names = ids if ids is not None and len(ids) == len(items.all) else [f"item {i}" for i in items.all]
        passes = self.passes(loss_fn, items, oversight)
        self._rate_factor = oversight.rate_factor
        run = self._run_and_update if self._can_update_on_device() else CheckedPasses.run
        result, scale = self.at_highest_scale(partial(run, passes, items.all))
        if result.fault:
            self._cap.forget()
            passes.undo()
            oversight.on_fault()
            step = self._heal(passes, items, names, result, scale)
        else:
            step = self._update(result, scale)
        if result.pieces:
            message = f"ran out of memory, and took the step in {result.pieces} pieces"
            step.events.append(StepEvent(EventKind.MEMORY, message, list(names)))
        self._last_was_applied = step.applied
        return step

    def passes(self, loss_fn: LossFunction, items: Items, oversight: Oversight) -> CheckedPasses:
        """Returns the means to run and check passes over `items`, as a step would now."""
        self._find_weights()
        has_settled = self._updates >= _SETTLING_STEPS
        return CheckedPasses(
            self._model, self._weights, loss_fn, items, oversight.loss_limit, has_settled, oversight.emission
        )

    def _heal(
        self, passes: CheckedPasses, items: Items, names: Sequence[str], first: PassResult, scale: float
    ) -> Step:
        """Traces the fault, then tries fp32, then leaving out the culprits. If all fail, skips the step."""
        again, origin, precision = first, first.origin, self.precision.name
        if first.fault is not Fault.MEMORY:
            again, record = passes.run_traced(items.all, precision, scale)
            origin = (again.fault and record.origin()) or origin
        passes.undo()
        broken = self.layers.non_finite()
        origin = broken or origin
        module = origin.module if origin else None
        trouble = f"{first.fault} of {first.loss:.3g}" if first.fault is Fault.SPIKE else str(first.fault)
        where = f"; {origin}" if origin else ""

        if not broken and precision != "fp32" and first.fault is not Fault.MEMORY:
            if not (in_fp32 := passes.run(items.all, "fp32")).fault:
                self.precision.note_rescue()
                message = f"redid a step in fp32 after {trouble} in {precision}{where}"
                if self.precision.name == "fp32":
                    message += "; as this keeps happening, all steps are now in fp32"
                event = StepEvent(EventKind.PRECISION, message, list(names), module)
                return self._update(in_fp32, None, events=[event])
            again = in_fp32

        can_blame = again.fault and not broken
        culprits = find_culprits(passes, items, again, self._last_was_applied) if can_blame else []
        guilty = [names[item] for item in culprits]
        if culprits and (rest := [item for item in items.all if item not in culprits]):
            result, scale = self.at_highest_scale(partial(passes.run, rest))
            if not result.fault:
                message = f"redid a step without {some_of(guilty)}, after {trouble}{where}"
                return self._update(
                    result, scale, culprits, [StepEvent(EventKind.SKIP, message, guilty, module)]
                )
            culprits = []
        passes.undo()
        if culprits:
            why = f" for {some_of(guilty)}"
        elif broken or len(items.all) == 1:
            why = ""
        else:
            why = ", for which the data is not to blame" if again.fault else ", which did not recur"
        trouble += why + where
        about = guilty if culprits else list(names)
        return Step(
            False,
            first.loss,
            first.grad_norm,
            culprits=culprits,
            events=[StepEvent(EventKind.SKIP, f"skipped a step after {trouble}", about, module)],
            fault=first.fault,
            trouble=trouble,
            broken=bool(broken),
            module=module,
        )

    def _update(
        self,
        result: PassResult,
        scale: float | None,
        culprits: Sequence[int] = (),
        events: Sequence[StepEvent] = (),
    ) -> Step:
        """Finishes a step after a sound pass. `scale` is None if that pass was a rescue in fp32."""
        if scale is not None:
            self.precision.note_success(scale)
        step = self._apply_or_defer(result, scale or 1.0)
        return replace(step, culprits=list(culprits), events=list(events), emission=result.emission)

    def _can_update_on_device(self) -> bool:
        """Returns whether the optimizer can clip or skip the step without a read of the device.

        Its first step is never made that way: a fused optimizer that skips it keeps a state of garbage.
        """
        device = next(iter(self._weights.values())).device
        return (
            not self._defers
            and compat.can_step_conditionally(self._optimizer, device)
            and all(self._optimizer.state.get(w) for w in self._weights.values() if w.requires_grad)
        )

    def _run_and_update(
        self, passes: CheckedPasses, items: Sequence[int], precision: str, scale: float
    ) -> PassResult:
        """Runs a pass whose update the device itself clips, or skips if the pass is faulty."""

        def update(loss: Tensor, grad_norm: Tensor, is_faulty: Tensor) -> Tensor:
            allowance = (loss.abs() / self._clip.usual_loss).clamp(1, LARGEST_ALLOWANCE)  # as in its `limit`
            limit = (self._clip.usual_limit * allowance).clamp_max(self._clip_ceiling)
            divisor = scale * (grad_norm / limit).clamp_min(1)
            step = partial(compat.step_conditionally, self._optimizer, divisor, is_faulty)
            return self._make_update(step, min(self._clip.usual_limit / 2, self._clip_ceiling))

        return passes.run(items, precision, scale, update)

    def _make_update(self, update: Callable[[], object], grad_norm: float) -> Tensor:
        """Returns the norm of each weight's change, or an empty tensor if the update needed no measuring.

        `grad_norm` is the norm of the clipped gradient, as far as that is known.
        """
        with _scaled_rates(self._optimizer, self._rate_factor):
            is_due = self._cap.is_cheap or self._updates % _MEASURE_EVERY == 0
            if is_due or not self._measured.vouches_for(self.rate, grad_norm):
                self._measuring = Measurement(rate=self.rate, grad_norm=grad_norm)
                return self._cap.measure(update)
            update()
            return next(iter(self._weights.values())).new_zeros(0, dtype=torch.float32)

    def _apply(self, result: PassResult, scale: float) -> Step:
        limit = min(self._clip.limit(result.loss), self._clip_ceiling)
        changes, capped, broken = result.changes, False, None
        if changes is None:
            self._clip_gradients(result.grad_norm, limit, scale)
            changes = self._make_update(self._optimizer.step, min(result.grad_norm, limit)).tolist()
        if changes:
            capped = self._cap.shorten(changes)
            size = self.layers.update_size(dict(zip(self._weights, changes, strict=True)))
            self._measured = replace(self._measuring, size=size, fullness=self._cap.fullness(changes))
            broken = None if math.isfinite(sum(changes)) else self.layers.non_finite()
        self._clip.observe(result.grad_norm, result.loss)
        self.layers.observe(dict(zip(self._weights, result.grad_norms, strict=True)))
        self._updates += 1
        return Step(
            True,
            result.loss,
            result.grad_norm,
            self._measured.size,
            result.grad_norm > limit,
            capped,
            trouble=f"an update after which {broken}" if broken else None,
            broken=bool(broken),
            module=broken.module if broken else None,
        )

    def _find_weights(self) -> None:
        known = self._weights
        super()._find_weights()
        if self._weights is not known:
            self._cap = UpdateCap(list(self._weights.values()))


class ClippingGuardedStepper(GuardedStepper):
    """A guarded stepper that also keeps the fixed clip of `PlainStepper`.

    The trainer uses it, so that a healthy run takes the same steps with the guards on as with them off.
    """

    _clip_ceiling = FIXED_CLIP


@contextmanager
def _scaled_rates(optimizer: torch.optim.Optimizer, factor: float) -> Iterator[None]:
    """Scales the rates for the update only, since many schedulers compute each rate from the last."""
    rates = [(group, group["lr"]) for group in optimizer.param_groups if factor != 1.0]
    for group, rate in rates:
        group["lr"] = rate * factor
    try:
        yield
    finally:
        for group, rate in rates:
            group["lr"] = rate
