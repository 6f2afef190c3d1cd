"""`ballast replay`: repeats an incident's step, and says what went wrong first."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ballast.criteria.choice import build_criterion
from ballast.data.front_ends.base import front_end_for
from ballast.errors import InputError, some_of
from ballast.guards.step.clipping import Measurement
from ballast.guards.step.culprits import find_culprits
from ballast.guards.step.guarded import ClippingGuardedStepper
from ballast.guards.step.items import Items
from ballast.guards.step.results import PassResult
from ballast.guards.step.stepper import Oversight
from ballast.models.saved import load_weights
from ballast.models.spec import ModelSpec
from ballast.system import devices, installed
from ballast.train.optim.groups import Optimization
from ballast.train.optim.objective import Objective, StepLoss
from ballast.train.state.incidents import Incident
from ballast.train.state.version1 import name_optimizer_state

_LARGEST = 3


class Replay:
    """An incident, loaded and ready for its step to be repeated."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._incident = incident = Incident.load(folder)
        config, self._device = incident.config, device
        backend = config.criterion.backend if installed.k2_is_installed() else "auto"
        self._criterion = build_criterion(config.criterion.model_copy(update={"backend": backend}), device)
        # The batches hold features already, so the front end only has to normalise them.
        spec = ModelSpec(
            config.model, front_end_for(config.features), incident.vocab_size, config.criterion.class_name
        )
        self._model = spec.build()
        self._model.freeze(config.train.freeze)
        optimization = Optimization(self._model.to(device).train(), config.optim)
        # Before the weights are loaded, so that it knows which tensors should be finite.
        self._stepper = ClippingGuardedStepper(self._model, optimization.optimizer)
        self._stepper.load(replace(incident.stepper, measured=Measurement()))  # to measure anew
        load_weights(self._model, incident.weights)
        optimization.load(name_optimizer_state(incident.optimizer, self._model))
        optimization.start_groups(incident.progress)
        optimization.set_rates(incident.rates)
        self._batches = [batch.to(device) for batch in incident.batches]
        self._loss = StepLoss(self._model, Objective(config.criterion, self._criterion), self._batches)
        self._oversight = Oversight(
            loss_limit=math.inf if incident.loss_limit is None else incident.loss_limit
        )

    def report(self) -> Iterator[tuple[str, str]]:
        """Yields headings and findings."""
        incident, ids = self._incident, self._loss.ids
        yield "Recorded", f"step {incident.event['step']}: {incident.event['message']}"
        if losses := incident.history["losses"][-10:]:
            yield "Losses before", " ".join(f"{loss:.3g}" for loss in losses)
        precision = self._stepper.precision
        try:
            devices.check_precision(self._device, precision.name)
        except InputError:
            yield "Precision", f"this machine cannot run {precision.name}, so the step is repeated in fp32"
            precision.use_fp32()

        items = Items(self._batches)
        passes = self._stepper.passes(self._loss, items, self._oversight)
        _, scale = self._stepper.at_highest_scale(partial(passes.run, items.all))
        outcome, record = passes.run_traced(items.all, precision.name, scale)
        passes.undo()
        where = f"in {precision.name} on {self._device.type}, with {self._criterion.backend}'s loss"
        yield "Repeated", f"{where}: {_describe(outcome)}"
        broken = self._stepper.layers.non_finite()
        origin = broken or record.origin() or outcome.origin
        if origin and origin.module:
            yield "First bad module", f"{origin.module}: {origin}"
        else:
            yield "First bad module", f"none: {origin or 'all outputs and gradients are of ordinary size'}"
        if not outcome.fault:
            yield "Utterances", f"none fails; the batch holds {' '.join(ids)}"
            yield from self._repeat_update(outcome)
            return

        in_fp32 = outcome if precision.name == "fp32" else passes.run(items.all, "fp32")
        culprits = find_culprits(passes, items, in_fp32, True) if in_fp32.fault and not broken else []
        if culprits:
            yield "Utterances", " ".join(ids[item] for item in culprits)
        else:
            yield "Utterances", f"none is to blame; the batch holds {' '.join(ids)}"
        cure = "no, the step was in fp32" if precision.name == "fp32" else f"no: {_describe(in_fp32)}"
        yield "fp32 cures it", cure if in_fp32.fault else f"yes: {_describe(in_fp32)}"

    def _repeat_update(self, outcome: PassResult) -> Iterator[tuple[str, str]]:
        """Describes the update of a step that does not fail, as in a slow divergence."""
        largest = sorted(zip(outcome.grad_norms, self._stepper.weight_names, strict=True), reverse=True)[
            :_LARGEST
        ]
        yield "Largest gradients", some_of(f"{name} {norm:.2g}" for norm, name in largest)
        step = self._stepper.step(self._loss, self._batches, self._oversight)
        moves = f"moves the weights by {step.update_size:.1%} of their first size"
        yield "Update", step.trouble or f"at a rate of {self._incident.rates[0]:.2g}, it {moves}"
        yield "fp32 cures it", "there is nothing to cure, as this step does not fail when it is repeated"


def _describe(outcome: PassResult) -> str:
    numbers = f"loss {outcome.loss:.3g}, gradient norm {outcome.grad_norm:.3g}"
    return f"{outcome.fault} ({numbers})" if outcome.fault else f"no fault ({numbers})"
