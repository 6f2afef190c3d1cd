"""One optimizer step that cannot poison the model: the guards of items and of the step."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ballast import compat
from ballast.errors import some_of
from ballast.guards.step.clipping import FIXED_CLIP, AdaptiveClip, UpdateCap
from ballast.guards.step.culprits import find_culprits
from ballast.guards.step.items import Items
from ballast.guards.step.layers import LayerWatch
from ballast.guards.step.passes import FAULTS, Outcome, Passes
from ballast.guards.step.precision import Precision
from ballast.system import devices

_SETTLING_STEPS = 10  # running statistics leap while they leave their initial values


@dataclass(frozen=True)
class Event:
    """Something that the guards did."""

    kind: str  # skip, precision, memory, quarantine, rollback or rate
    message: str
    ids: list[str] = field(default_factory=list)  # the items that it is about
    module: str | None = None  # where the trouble began, if that is known


@dataclass(frozen=True)
class Step:
    applied: bool
    loss: float  # the mean over the items that were kept
    grad_norm: float  # before clipping
    change: float = 0.0  # the update of all matrices before the cap, as a share of their first size
    clipped: bool = False
    capped: bool = False
    culprits: list[int] = field(default_factory=list)  # the items that were left out
    events: list[Event] = field(default_factory=list)
    trouble: str | None = None  # what went wrong, if the step was not applied or the model is broken
    broken: bool = False  # the model holds values that are not finite, which only a rollback can mend
    module: str | None = None
    gauge: float | None = None  # of the pass that was applied


class Stepper:
    """Takes the place of zero_grad, autocast, backward, clipping and optimizer.step.

    Disabled, it is a plain loop: a fixed clip, and no step is skipped but those that GradScaler would skip.
    With `defers`, a step ends with sound gradients on the weights, and `apply_gradients` makes the update.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        precision: str = "fp32",
        enabled: bool = True,
        defers: bool = False,
    ) -> None:
        self._model, self._optimizer, self._enabled, self._defers = model, optimizer, enabled, defers
        self._clip = AdaptiveClip()
        self.precision = Precision(precision)
        self._updates = 0
        self._last_was_applied = False
        self._rate_factor = 1.0
        self._weights: dict[str, Tensor] = {}
        self._cap = UpdateCap([])
        self.layers = LayerWatch(model)

    @property
    def has_settled(self) -> bool:
        return self._updates >= _SETTLING_STEPS

    def step(
        self,
        loss_fn: Callable[[Any], Tensor],
        batches: Sequence[Any],
        ids: Sequence[str] | None = None,
        rate_factor: float = 1.0,
        loss_limit: float = math.inf,
        on_fault: Callable[[], None] = lambda: None,
        gauge: Callable[[], Tensor | None] = lambda: None,
    ) -> Step:
        """Minimises the mean loss of the batches' items. A step that is not applied changes nothing.

        `on_fault` is called, if the first pass fails, while the model is as it was before the step.
        `gauge` gives a scalar on the device, which then costs no read of its own.
        """
        self._find_weights()
        self._rate_factor = rate_factor
        items = Items(batches)
        names = ids if ids is not None and len(ids) == len(items.all) else [f"item {i}" for i in items.all]
        limit = loss_limit if self._enabled else None
        passes = Passes(self._model, self._weights, loss_fn, items, limit, self.has_settled, gauge)
        outcome, scale = self.attempt(passes, items.all, self._may_update_ahead())
        if not self._enabled:
            return self._plain_update(outcome, scale)
        if outcome.fault:
            self._cap.forget()
            passes.undo()
            on_fault()
            step = self._heal(passes, items, names, outcome, scale)
        else:
            step = self._update(outcome, scale)
        if outcome.pieces:
            message = f"ran out of memory, and took the step in {outcome.pieces} pieces"
            step.events.append(Event("memory", message, list(names)))
        self._last_was_applied = step.applied
        return step

    def apply_gradients(self) -> Step:
        self._find_weights()
        gradients = [weight.grad for weight in self._weights.values() if weight.grad is not None]
        outcome = Outcome(grad_norms=devices.norms(gradients).tolist())
        return self._apply(outcome, 1.0) if self._enabled else self._apply_plainly(outcome, 1.0)

    def state_dict(self) -> dict[str, Any]:
        return {
            "clip": self._clip.state_dict(),
            "precision": self.precision.state_dict(),
            "updates": self._updates,
            "last_was_applied": self._last_was_applied,
            "layers": self.layers.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], keep_precision: bool = False) -> None:
        self._clip.load_state_dict(state["clip"])
        if not keep_precision:
            self.precision.load_state_dict(state["precision"])
        self._updates, self._last_was_applied = state["updates"], state["last_was_applied"]
        self.layers.load_state_dict(state["layers"])

    def attempt(self, passes: Passes, items: Sequence[int], updates: bool = False) -> tuple[Outcome, float]:
        """A pass at the highest loss scale that does not overflow. Returns that scale too."""
        for scale in self.precision.scales():
            update = partial(self._update_ahead, scale) if updates else None
            outcome = passes.run(items, self.precision.name, scale, update)
            overflowed = math.isfinite(outcome.loss) and not math.isfinite(outcome.grad_norm)
            if not overflowed:  # a lower scale cannot mend the forward pass
                break
        return outcome, scale

    def _heal(self, passes: Passes, items: Items, names: Sequence[str], first: Outcome, scale: float) -> Step:
        """Tries the remedies in turn, mildest first."""
        again, origin, precision = first, first.origin, self.precision.name
        if first.fault != "memory":
            again, record = passes.run_traced(items.all, precision, scale)
            origin = (again.fault and record.origin()) or origin
        passes.undo()
        broken = self.layers.non_finite()
        origin = broken or origin
        module = origin.module if origin else None
        trouble = FAULTS[first.fault or ""] + f" of {first.loss:.3g}" * (first.fault == "spike")
        where = f"; {origin}" if origin else ""

        if not broken and precision != "fp32" and first.fault != "memory":
            if not (in_fp32 := passes.run(items.all, "fp32")).fault:
                self.precision.needed_fp32()
                for_good = "; as this keeps happening, all steps are now in fp32" * (
                    self.precision.name == "fp32"
                )
                message = f"redid a step in fp32 after {trouble} in {precision}{where}{for_good}"
                return self._update(in_fp32, None, events=[Event("precision", message, list(names), module)])
            again = in_fp32

        can_blame = again.fault and not broken
        culprits = find_culprits(passes, items, again, self._last_was_applied) if can_blame else []
        guilty = [names[item] for item in culprits]
        if culprits and (rest := [item for item in items.all if item not in culprits]):
            outcome, scale = self.attempt(passes, rest)
            if not outcome.fault:
                message = f"redid a step without {some_of(guilty)}, after {trouble}{where}"
                return self._update(outcome, scale, culprits, [Event("skip", message, guilty, module)])
            culprits = []
        passes.undo()
        if culprits:
            why = f" for {some_of(guilty)}"
        elif broken or len(items.all) == 1:
            why = ""
        else:
            why = ", for which the data is not to blame" if again.fault else ", which did not recur"
        trouble += why + where
        event = Event("skip", f"skipped a step after {trouble}", guilty if culprits else list(names), module)
        return Step(
            False,
            first.loss,
            first.grad_norm,
            culprits=culprits,
            events=[event],
            trouble=trouble,
            broken=bool(broken),
            module=module,
        )

    def _update(
        self,
        outcome: Outcome,
        scale: float | None,
        culprits: Sequence[int] = (),
        events: Sequence[Event] = (),
    ) -> Step:
        """`scale` is that of the gradients on the weights, or None after a pass in fp32."""
        if scale is not None:
            self.precision.worked(scale)
        step = (self._defer if self._defers else self._apply)(outcome, scale or 1.0)
        return replace(step, culprits=list(culprits), events=list(events), gauge=outcome.gauge)

    def _may_update_ahead(self) -> bool:
        """A fused optimizer that skips its first step is left with a state that was never filled."""
        device = next(iter(self._weights.values())).device
        return (
            self._enabled
            and not self._defers
            and compat.can_step_conditionally(self._optimizer, device)
            and all(self._optimizer.state.get(w) for w in self._weights.values() if w.requires_grad)
        )

    def _update_ahead(self, scale: float, grad_norm: Tensor, is_faulty: Tensor) -> Tensor:
        """Leaves it to the device to clip the step, or to skip it."""
        divisor = scale * (grad_norm / self._clip.limit).clamp_min(1)
        return self._measured(partial(compat.step_conditionally, self._optimizer, divisor, is_faulty))

    def _measured(self, update: Callable[[], object]) -> Tensor:
        with _scaled_rates(self._optimizer, self._rate_factor):
            return self._cap.measure(update)

    def _apply(self, outcome: Outcome, scale: float) -> Step:
        clipped, changes = outcome.grad_norm > self._clip.limit, outcome.changes
        if changes is None:
            self._clip_gradients(outcome.grad_norm, self._clip.limit, scale)
            changes = self._measured(self._optimizer.step).tolist()
        capped = self._cap.cut(changes)
        self._clip.observe(outcome.grad_norm)
        self.layers.observe(dict(zip(self._weights, outcome.grad_norms, strict=True)))
        self._updates += 1
        broken = None if math.isfinite(sum(changes)) else self.layers.non_finite()
        return Step(
            True,
            outcome.loss,
            outcome.grad_norm,
            self.layers.relative_change(dict(zip(self._weights, changes, strict=True))),
            clipped,
            capped,
            trouble=f"an update after which {broken}" if broken else None,
            broken=bool(broken),
            module=broken.module if broken else None,
        )

    def _plain_update(self, outcome: Outcome, scale: float) -> Step:
        if self.precision.name == "fp16" and not math.isfinite(outcome.grad_norm):
            return Step(False, outcome.loss, outcome.grad_norm)
        self.precision.worked(scale)
        return (self._defer if self._defers else self._apply_plainly)(outcome, scale)

    def _apply_plainly(self, outcome: Outcome, scale: float) -> Step:
        clipped = self._clip_gradients(outcome.grad_norm, FIXED_CLIP, scale)
        self._optimizer.step()
        return Step(True, outcome.loss, outcome.grad_norm, clipped=clipped)

    def _defer(self, outcome: Outcome, scale: float) -> Step:
        self._clip_gradients(outcome.grad_norm, math.inf, scale)
        return Step(True, outcome.loss, outcome.grad_norm)

    def _clip_gradients(self, norm: float, limit: float, scale: float) -> bool:
        factor = (limit / norm if norm > limit else 1.0) / scale
        if factor != 1.0:
            for weight in self._weights.values():
                if weight.grad is not None:
                    weight.grad.mul_(factor)
        return norm > limit

    def _find_weights(self) -> None:
        """Layers may be unfrozen, and groups added, as training goes on."""
        trained = [weight for group in self._optimizer.param_groups for weight in group["params"]]
        if len(trained) != len(self._weights):
            names = {id(weight): name for name, weight in self._model.named_parameters()}
            order = {key: place for place, key in enumerate(names)}
            trained.sort(key=lambda weight: order.get(id(weight), len(order)))
            self._weights = {names.get(id(w), f"(weight {place})"): w for place, w in enumerate(trained)}
            self._cap = UpdateCap(trained)


@contextmanager
def _scaled_rates(optimizer: torch.optim.Optimizer, factor: float) -> Iterator[None]:
    """Only for the moment of the update, since many schedulers compute each rate from the last."""
    rates = [(group, group["lr"]) for group in optimizer.param_groups if factor != 1.0]
    for group, rate in rates:
        group["lr"] = rate * factor
    try:
        yield
    finally:
        for group, rate in rates:
            group["lr"] = rate
