"""One worker's model, and its own steps on its own batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ballast.config.schema import Config
from ballast.criteria.choice import build_criterion
from ballast.data.audio import FRAMES_PER_SECOND
from ballast.data.batches import pad_features, spec_augment
from ballast.data.features import load_features
from ballast.data.sampler import PlannedBatch
from ballast.events import Record, event
from ballast.guards.culprits import Quarantine
from ballast.guards.detectors import Reading
from ballast.guards.step import Event, Stepper
from ballast.guards.supervisor import Supervisor
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import load_weights
from ballast.train.checkpoints import Checkpoint, WorkerState
from ballast.train.incidents import Incident, IncidentLog
from ballast.train.inputs import Inputs
from ballast.train.objective import Batch, Objective
from ballast.train.optimizer import build_optimizer, learning_rate, load_optimizer_tensors, optimizer_tensors


@dataclass
class WorkReport:
    """What a worker did in one round. Loss, tokens and norms cover only the steps that were applied."""

    updates: int = 0
    skips: int = 0
    loss: float = 0.0
    tokens: int = 0
    grad_norms: float = 0.0
    audio_seconds: float = 0.0
    lr: float = 0.0
    failures: int = 0  # the last steps in a row that failed with no utterance to blame
    update_size: float = 0.0
    left_out: bool = False  # of the average
    wants_to_stop: bool = False
    events: list[Record] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    culprits: list[str] = field(default_factory=list)  # ids at speed 1.0
    tally: list[str] = field(default_factory=list)  # a word for each thing that the guards did

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "WorkReport":
        return replace(cls(**fields), readings=[Reading(**reading) for reading in fields["readings"]])


class Learner:
    def __init__(
        self,
        config: Config,
        exp: Path,
        model: AcousticModel,
        inputs: Inputs,
        device: torch.device,
        rank: int,
        workers: int,
    ) -> None:
        self.model = model.to(device).train()
        self.device = device
        self.criterion = build_criterion(config.criterion, device)
        self.optimizer = build_optimizer(self.model, config.optim)
        self.shares_gradients = workers > 1 and config.parallel.method == "ddp"
        self.stepper = Stepper(
            self.model, self.optimizer, config.train.precision, config.guards.enabled, self.shares_gradients
        )
        self.incidents = IncidentLog(exp, config.guards.incident_mb, rank)
        self._config = config
        self._data, self._noise = inputs.train, inputs.noise
        self._vocab_size = len(inputs.lang.tokens)
        self._rank = rank
        self._workers = workers
        # N workers take 1/N as many steps on the same data, but their mean is less noisy and bears more.
        self._boost = workers**config.parallel.lr_exponent
        self._batches: list[Batch] = []

    def train_on(
        self,
        round_batches: Sequence[PlannedBatch],
        first_step: int,
        supervisor: Supervisor,
        quarantine: Quarantine,
    ) -> WorkReport:
        """Takes this worker's turns on the batches of a round, which all workers share."""
        config, report = self._config, WorkReport()
        size = config.train.accumulate
        turns = [round_batches[start : start + size] for start in range(0, len(round_batches), size)]
        if self.shares_gradients:  # all make the same update, even those that have no turn
            rate = self._set_rate(round_batches[-1], 0, supervisor, report)
        for ahead, plans in enumerate(turns[self._rank :: self._workers]):
            if not self.shares_gradients:
                rate = self._set_rate(plans[-1], ahead, supervisor, report)
            examples = self._data.examples
            kept = [
                [i for i in plan.indices.tolist() if examples[i].original not in quarantine] for plan in plans
            ]
            if any(kept):
                self._batches = [
                    self._load(plan, part) for plan, part in zip(plans, kept, strict=True) if part
                ]
                self._step(first_step + ahead, rate, [i for part in kept for i in part], supervisor, report)
        return report

    def apply_gradients(self) -> float:
        """Returns the size of the update, as a reading has it."""
        return self.stepper.apply_gradients().change / self._boost

    def reset_optimizer(self, sound: Checkpoint | None) -> None:
        """Adam's first steps from an empty state are long ones, so an older state is the better start."""
        self.optimizer.state.clear()
        if sound:
            stored = sound.worker_state(0)
            load_optimizer_tensors(self.optimizer, stored.optimizer)
            self.stepper.load_state_dict(stored.guard, keep_precision=True)

    def stored(self) -> WorkerState:
        return WorkerState(
            self.model.state_dict(), optimizer_tensors(self.optimizer), self.stepper.state_dict()
        )

    def restore(self, checkpoint: Checkpoint, rank: int, keep_precision: bool = False) -> None:
        stored = checkpoint.worker_state(rank)
        load_weights(self.model, stored.weights)
        load_optimizer_tensors(self.optimizer, stored.optimizer)
        self.stepper.load_state_dict(stored.guard, keep_precision)

    def capture(self, supervisor: Supervisor) -> Incident:
        """The last batches, with the model and the optimizer as they are now."""
        limit = supervisor.history.loss_limit()
        return Incident(
            config=self._config,
            vocab_size=self._vocab_size,
            batches=self._batches,
            weights={name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()},
            optimizer={name: t.to("cpu", copy=True) for name, t in optimizer_tensors(self.optimizer).items()},
            stepper=self.stepper.state_dict(),
            lr=self.optimizer.param_groups[0]["lr"],
            loss_limit=limit if math.isfinite(limit) else None,
            layers=vars(self.stepper.layers.norms()),
            history=supervisor.state_dict()["history"],
        )

    def _set_rate(self, plan: PlannedBatch, ahead: int, supervisor: Supervisor, report: WorkReport) -> float:
        """Returns what the schedule asks for."""
        rate = learning_rate(self._config.optim, plan.epochs_after / self._config.train.epochs)
        report.lr = self._boost * rate * supervisor.rate_factor(rate, ahead)
        for group in self.optimizer.param_groups:
            group["lr"] = report.lr
        return rate

    def _step(
        self, number: int, rate: float, indices: list[int], supervisor: Supervisor, report: WorkReport
    ) -> None:
        objective = Objective(self.model, self.criterion, self._batches, self._config.criterion.consistency)
        captured = []

        def capture_if_due() -> None:
            if self.incidents.is_due(number):
                captured.append(self.capture(supervisor))

        limit = supervisor.history.loss_limit()
        step = self.stepper.step(
            objective, self._batches, objective.ids, loss_limit=limit, on_fault=capture_if_due
        )
        examples = [self._data.examples[index] for index in indices]
        report.audio_seconds += sum(example.frames for example in examples) / FRAMES_PER_SECOND
        report.culprits += [examples[item].original for item in step.culprits]
        for happening in step.events:
            record = self._record(number, happening, {example.id: example.frames for example in examples})
            report.events.append(self.incidents.save(captured.pop(), record) if captured else record)
            report.tally.append("redone" if happening.kind == "skip" and step.applied else happening.kind)
        report.tally += ["clipped"] * step.clipped + ["capped"] * step.capped
        if self._config.guards.enabled:
            report.readings.append(
                Reading.of(replace(step, change=step.change / self._boost), rate, objective.output())
            )
        report.failures = 0 if step.applied else report.failures + (not step.culprits)
        if step.applied:
            report.updates += 1
            report.loss += step.loss * objective.tokens
            report.tokens += objective.tokens
            report.grad_norms += step.grad_norm
        else:
            report.skips += 1

    def _load(self, plan: PlannedBatch, indices: list[int]) -> Batch:
        seed, epoch = self._config.train.seed, plan.position.epoch
        features, lengths = pad_features([self._augmented(index, (seed, epoch, index)) for index in indices])
        second_view = None
        if self._config.criterion.consistency:
            second_view, _ = pad_features(
                [self._augmented(index, (seed, epoch, index, 1)) for index in indices]
            )
        dropout_seed = int(np.random.SeedSequence([seed, *plan.position]).generate_state(1)[0])
        ids, targets = [self._data.examples[i].id for i in indices], [self._data.targets[i] for i in indices]
        return Batch(ids, features, lengths, targets, dropout_seed, second_view).to(self.device)

    def _augmented(self, index: int, seed: Sequence[int]) -> np.ndarray:
        features = load_features(self._data.examples[index])
        return spec_augment(
            self._noise(features, seed) if self._noise else features, self._config.augment, seed
        )

    def _record(self, number: int, happening: Event, frames: dict[str, int]) -> Record:
        message, utts = happening.message, happening.ids
        if happening.kind == "memory":
            utts = [max(frames, key=frames.__getitem__)]
            message += f"; its longest utterance is {utts[0]}, of {frames[utts[0]] / FRAMES_PER_SECOND:.1f} s"
        who = f"worker {self._rank} " if self._workers > 1 else ""
        module = {"module": happening.module} if happening.module else {}
        return event(number, happening.kind, who + message, utts=utts, worker=self._rank, **module)
