"""One worker's model, and its own steps on its own batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ballast import compat
from ballast.config.schema import Config
from ballast.criteria.ctc import build_criterion
from ballast.data.audio import FRAMES_PER_SECOND
from ballast.data.batches import pad_features, spec_augment
from ballast.data.features import load_features
from ballast.data.sampler import PlannedBatch
from ballast.errors import some_of
from ballast.events import Record, event
from ballast.guards import Guard, StepResult
from ballast.models.acoustic import AcousticModel
from ballast.train.inputs import Inputs
from ballast.train.optimizer import build_optimizer, learning_rate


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
    finite: bool = True
    wants_to_stop: bool = False
    events: list[Record] = field(default_factory=list)


@dataclass(frozen=True)
class _Batch:
    features: Tensor  # (B, T, F)
    lengths: Tensor  # (B,)
    targets: list[list[int]]
    seed: int


def count_tokens(targets: Sequence[Sequence[int]]) -> int:
    """Losses are per token. An empty target counts as one, so that a batch of them has a loss too."""
    return sum(max(1, len(target)) for target in targets)


class Learner:
    def __init__(
        self,
        config: Config,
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
        self.guard = Guard(
            self.model,
            self.optimizer,
            enabled=config.guards.enabled,
            scale_loss=config.train.precision == "fp16",
        )
        self._config = config
        self._data, self._noise = inputs.train, inputs.noise
        self._rank = rank
        self._workers = workers

    def train_on(self, round_batches: Sequence[PlannedBatch], first_step: int) -> WorkReport:
        """Takes this worker's turns on the batches of a round, which all workers share."""
        size = self._config.train.accumulate
        turns = [round_batches[start : start + size] for start in range(0, len(round_batches), size)]
        report = WorkReport()
        for step, plans in enumerate(turns[self._rank :: self._workers], start=first_step):
            self._step(step, plans, report)
        return report

    def reset_optimizer(self) -> None:
        self.optimizer.state.clear()

    def _step(self, step: int, plans: Sequence[PlannedBatch], report: WorkReport) -> None:
        config = self._config
        # N workers take 1/N as many steps on the same data, but their mean is less noisy and bears more.
        boost = self._workers**config.parallel.lr_exponent
        report.lr = boost * learning_rate(config.optim, plans[-1].epochs_after / config.train.epochs)
        for group in self.optimizer.param_groups:
            group["lr"] = report.lr
        batches = [self._load(plan) for plan in plans]
        tokens = sum(count_tokens(batch.targets) for batch in batches)
        result = self.guard.step(lambda batch: self._losses(batch) / tokens, *batches)
        examples = [self._data.examples[index] for plan in plans for index in plan.indices]
        report.audio_seconds += sum(example.frames for example in examples) / FRAMES_PER_SECOND
        if result.fault:
            report.skips += 1
            report.events.append(self._skip_event(step, result, [example.id for example in examples]))
        else:
            report.updates += 1
            report.loss += result.loss * tokens
            report.tokens += tokens
            report.grad_norms += result.grad_norm

    def _load(self, plan: PlannedBatch) -> _Batch:
        seed, epoch = self._config.train.seed, plan.position.epoch
        indices = plan.indices.tolist()
        features, lengths = pad_features([self._augmented(index, (seed, epoch, index)) for index in indices])
        dropout_seed = int(np.random.SeedSequence([seed, *plan.position]).generate_state(1)[0])
        targets = [self._data.targets[index] for index in indices]
        return _Batch(features.to(self.device), lengths.to(self.device), targets, dropout_seed)

    def _augmented(self, index: int, seed: Sequence[int]) -> np.ndarray:
        features = load_features(self._data.examples[index])
        return spec_augment(
            self._noise(features, seed) if self._noise else features, self._config.augment, seed
        )

    def _losses(self, batch: _Batch) -> Tensor:
        compat.seed_generators(self.device, batch.seed)
        with compat.autocast(self.device, self._config.train.precision):
            logits, lengths = self.model(batch.features, batch.lengths)
        return self.criterion(logits, lengths, batch.targets)

    def _skip_event(self, step: int, result: StepResult, utts: list[str]) -> Record:
        suspects = [utts[item] for item in result.bad_items] or utts
        who = f" on worker {self._rank}" if self._workers > 1 else ""
        where = "for" if result.bad_items else "in the batch of"
        message = f"skipped a step{who}: non-finite {result.fault} {where} {some_of(suspects)}"
        return event(step, "skip", message, utts=suspects, worker=self._rank)
