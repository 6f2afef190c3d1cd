"""`ballast replay`: repeats an incident's step, and says what went wrong first."""

import math
from collections.abc import Iterator
from pathlib import Path

import torch

from ballast.criteria.choice import build_criterion
from ballast.errors import InputError, some_of
from ballast.guards.step.culprits import find_culprits
from ballast.guards.step.items import Items
from ballast.guards.step.passes import FAULTS, Outcome, Passes
from ballast.guards.step.stepper import Stepper
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import load_weights
from ballast.system import devices, installed
from ballast.train.optim.groups import build_optimizer, load_optimizer_tensors
from ballast.train.optim.objective import Objective
from ballast.train.state.incidents import Incident

_LARGEST = 3


class Replay:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self._incident = incident = Incident.load(folder)
        config, self._device = incident.config, device
        backend = config.criterion.backend if installed.k2_is_installed() else "auto"
        self._criterion = build_criterion(config.criterion.model_copy(update={"backend": backend}), device)
        outputs = self._criterion.output_size(incident.vocab_size)
        self._model = AcousticModel(config.model, config.features.num_bins, outputs)
        self._model.freeze(config.train.freeze)
        self._optimizer = build_optimizer(self._model.to(device).train(), config.optim)
        # Before the weights are loaded, so that it knows which tensors should be finite.
        self._stepper = Stepper(self._model, self._optimizer)
        self._stepper.load_state_dict(incident.stepper)
        load_weights(self._model, incident.weights)
        load_optimizer_tensors(self._optimizer, incident.optimizer)
        for group in self._optimizer.param_groups:
            group["lr"] = incident.lr
        self._batches = [batch.to(device) for batch in incident.batches]
        self._objective = Objective(self._model, self._criterion, self._batches, config.criterion.consistency)
        self._limit = math.inf if incident.loss_limit is None else incident.loss_limit

    def report(self) -> Iterator[tuple[str, str]]:
        """Yields headings and findings."""
        incident, ids = self._incident, self._objective.ids
        yield "Recorded", f"step {incident.event['step']}: {incident.event['message']}"
        if losses := incident.history["losses"][-10:]:
            yield "Losses before", " ".join(f"{loss:.3g}" for loss in losses)
        precision = self._stepper.precision
        try:
            devices.check_precision(self._device, precision.name)
        except InputError:
            yield "Precision", f"this machine cannot run {precision.name}, so the step is repeated in fp32"
            precision.use_fp32()

        items, weights = Items(self._batches), dict(self._model.named_parameters())
        passes = Passes(self._model, weights, self._objective, items, self._limit, self._stepper.has_settled)
        _, scale = self._stepper.attempt(passes, items.all)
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
            yield from self._repeat_update(outcome, list(weights))
            return

        in_fp32 = outcome if precision.name == "fp32" else passes.run(items.all, "fp32")
        culprits = find_culprits(passes, items, in_fp32, True) if in_fp32.fault and not broken else []
        if culprits:
            yield "Utterances", " ".join(ids[item] for item in culprits)
        else:
            yield "Utterances", f"none is to blame; the batch holds {' '.join(ids)}"
        cure = "no, the step was in fp32" if precision.name == "fp32" else f"no: {_describe(in_fp32)}"
        yield "fp32 cures it", cure if in_fp32.fault else f"yes: {_describe(in_fp32)}"

    def _repeat_update(self, outcome: Outcome, names: list[str]) -> Iterator[tuple[str, str]]:
        """A step that goes through is either part of a slow divergence, or its fault was a passing one."""
        largest = sorted(zip(outcome.grad_norms, names, strict=True), reverse=True)[:_LARGEST]
        yield "Largest gradients", some_of(f"{name} {norm:.2g}" for norm, name in largest)
        step = self._stepper.step(self._objective, self._batches, loss_limit=self._limit)
        moves = f"moves the weights by {step.change:.1%} of their first size"
        yield "Update", step.trouble or f"at a rate of {self._incident.lr:.2g}, it {moves}"
        yield "fp32 cures it", "there is nothing to cure, as this step does not fail when it is repeated"


def _describe(outcome: Outcome) -> str:
    numbers = f"loss {outcome.loss:.3g}, gradient norm {outcome.grad_norm:.3g}"
    return f"{FAULTS[outcome.fault]} ({numbers})" if outcome.fault else f"no fault ({numbers})"
