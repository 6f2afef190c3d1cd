"""One worker's model, and its own steps on its own batches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ballast.config.schema import Config
from ballast.criteria.choice import build_criterion
from ballast.data.batches.loader import STEPS_AHEAD, BatchRequest, Loader
from ballast.data.batches.sampler import PlannedBatch
from ballast.data.corpus.audio import FRAMES_PER_SECOND
from ballast.guards.run.detectors import StepStats
from ballast.guards.run.supervisor import Supervisor
from ballast.guards.step.culprits import Quarantine
from ballast.guards.step.stepper import Event, Stepper
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import load_weights
from ballast.storage.events import Record, event
from ballast.storage.tensors import copy_to_host
from ballast.train.inputs import Inputs
from ballast.train.optim.groups import (
    build_optimizer,
    learning_rate,
    load_optimizer_tensors,
    optimizer_tensors,
)
from ballast.train.optim.objective import Batch, Objective
from ballast.train.state.checkpoints import Checkpoint, WorkerState
from ballast.train.state.incidents import Incident, IncidentLog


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
    readings: list[StepStats] = field(default_factory=list)
    culprits: list[str] = field(default_factory=list)  # ids at speed 1.0
    tally: list[str] = field(default_factory=list)  # a word for each thing that the guards did

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "WorkReport":
        return replace(cls(**fields), readings=[StepStats(**reading) for reading in fields["readings"]])


class Worker:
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
        self._data = inputs.train
        self.loader = Loader(config, inputs, device)
        self._vocab_size = len(inputs.lang.tokens)
        self._rank = rank
        self._workers = workers
        # N workers take 1/N as many steps on the same data, but their mean is less noisy and bears more.
        self._boost = workers**config.parallel.lr_exponent
        self._batches: list[Batch] = []

    def train_on(
        self,
        round_batches: Sequence[PlannedBatch],
        later_batches: Iterable[PlannedBatch],
        first_step: int,
        supervisor: Supervisor,
        quarantine: Quarantine,
    ) -> WorkReport:
        """Takes this worker's turns on the batches of a round, which all workers share."""
        report, turns = WorkReport(), self._my_turns(round_batches)
        later = islice(later_batches, STEPS_AHEAD * self._workers * self._config.train.accumulate)
        orders = [self._orders(plans, quarantine) for plans in turns + self._my_turns(list(later))]
        if self.shares_gradients:  # all make the same update, even those that have no turn
            rate = self._set_rate(round_batches[-1], 0, supervisor, report)
        for ahead, plans in enumerate(turns):
            if not self.shares_gradients:
                rate = self._set_rate(plans[-1], ahead, supervisor, report)
            if orders[ahead]:
                upcoming = [order for turn in orders[ahead + 1 :][:STEPS_AHEAD] for order in turn]
                self._batches = self.loader.load(orders[ahead], upcoming)
                rows = [row for order in orders[ahead] for row in order.rows]
                self._step(first_step + ahead, rate, rows, supervisor, report)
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
            weights=copy_to_host(self.model.state_dict()),
            optimizer=copy_to_host(optimizer_tensors(self.optimizer)),
            stepper=self.stepper.state_dict(),
            lr=self.optimizer.param_groups[0]["lr"],
            loss_limit=limit if math.isfinite(limit) else None,
            layers=vars(self.stepper.layers.norms()),
            history=supervisor.state_dict()["history"],
        )

    def _my_turns(self, batches: Sequence[PlannedBatch]) -> list[Sequence[PlannedBatch]]:
        size = self._config.train.accumulate
        return [
            batches[at : at + size] for at in range(self._rank * size, len(batches), self._workers * size)
        ]

    def _orders(self, plans: Sequence[PlannedBatch], quarantine: Quarantine) -> list[BatchRequest]:
        orders = []
        for plan in plans:
            rows = plan.indices.tolist()
            kept = [row for row in rows if self._data.original(row) not in quarantine] if quarantine else rows
            if kept:
                orders.append(BatchRequest(plan.position, tuple(kept), plan.width if kept == rows else None))
        return orders

    def _set_rate(self, plan: PlannedBatch, ahead: int, supervisor: Supervisor, report: WorkReport) -> float:
        """Returns what the schedule asks for."""
        rate = learning_rate(self._config.optim, plan.epochs_after / self._config.train.epochs)
        report.lr = self._boost * rate * supervisor.rate_factor(rate, ahead)
        for group in self.optimizer.param_groups:
            group["lr"] = report.lr
        return rate

    def _step(
        self, number: int, rate: float, rows: list[int], supervisor: Supervisor, report: WorkReport
    ) -> None:
        objective = Objective(self.model, self.criterion, self._batches, self._config.criterion.consistency)
        captured = []

        def capture_if_due() -> None:
            if self.incidents.is_due(number):
                captured.append(self.capture(supervisor))

        limit = supervisor.history.loss_limit()
        step = self.stepper.step(
            objective,
            self._batches,
            objective.ids,
            loss_limit=limit,
            on_fault=capture_if_due,
            gauge=objective.output,
        )
        frames = self._data.frames[rows].tolist()
        report.audio_seconds += sum(frames) / FRAMES_PER_SECOND
        report.culprits += [self._data.original(rows[item]) for item in step.culprits]
        for happening in step.events:
            record = self._record(number, happening, dict(zip(objective.ids, frames, strict=True)))
            report.events.append(self.incidents.save(captured.pop(), record) if captured else record)
            report.tally.append("redone" if happening.kind == "skip" and step.applied else happening.kind)
        report.tally += ["clipped"] * step.clipped + ["capped"] * step.capped
        if self._config.guards.enabled:
            report.readings.append(
                StepStats.of(replace(step, change=step.change / self._boost), rate, step.gauge)
            )
        report.failures = 0 if step.applied else report.failures + (not step.culprits)
        if step.applied:
            report.updates += 1
            report.loss += step.loss * objective.tokens
            report.tokens += objective.tokens
            report.grad_norms += step.grad_norm
        else:
            report.skips += 1

    def _record(self, number: int, happening: Event, frames: dict[str, int]) -> Record:
        message, utts = happening.message, happening.ids
        if happening.kind == "memory":
            utts = [max(frames, key=frames.__getitem__)]
            message += f"; its longest utterance is {utts[0]}, of {frames[utts[0]] / FRAMES_PER_SECOND:.1f} s"
        who = f"worker {self._rank} " if self._workers > 1 else ""
        module = {"module": happening.module} if happening.module else {}
        return event(number, happening.kind, who + message, utts=utts, worker=self._rank, **module)
