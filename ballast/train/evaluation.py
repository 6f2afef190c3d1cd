"""Loss and token error rate on the dev set, and whether the model hears what is said."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ballast.data.batches.padding import pad_features
from ballast.data.batches.sampler import batches_by_length
from ballast.data.corpus.audio import FRAMES_PER_SECOND
from ballast.data.features.feature_set import load_features
from ballast.data.features.index import Index
from ballast.parallel.group import WorkerGroup
from ballast.text.scoring import count_errors
from ballast.train.optim.objective import count_tokens
from ballast.train.worker import Worker

_SMALLEST_SAMPLE = 8  # utterances


@dataclass(frozen=True)
class DevScore:
    loss: float  # per token, of the utterances that have a finite one; not a number if most have none
    error: float  # per cent of tokens, decoded greedily
    non_finite: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"dev loss {self.loss:.3f}, dev token error {self.error:.1f}%"


@dataclass(frozen=True)
class Preference:
    """How much the loss per token rises when two utterances of about equal length swap transcripts.

    What a model knows of the language and of lengths cancels out, so only what it hears is left.
    """

    mean: float
    uncertainty: float  # two standard errors


def sample_of(data: Index, seconds: float) -> Index:
    """About that much audio, from all over the set."""
    total = int(data.frames.sum()) / FRAMES_PER_SECOND
    stride = max(1, min(round(total / seconds), len(data) // _SMALLEST_SAMPLE))
    return data.subset(np.arange(0, len(data), stride))


class Evaluator:
    """The workers share the batches, and all get the same result. It is computed in fp32, as decoding is."""

    def __init__(self, worker: Worker, dev: Index, batch_seconds: float, group: WorkerGroup) -> None:
        self._worker, self._dev, self._group = worker, dev, group
        self._batches = [batch.tolist() for batch in batches_by_length(dev.frames, batch_seconds)]
        self._targets = [dev.target(row) for row in range(len(dev))]

    @torch.no_grad()
    def score(self) -> DevScore:
        criterion, dev = self._worker.criterion, self._dev
        rows: list[tuple[int, float, int]] = []  # index, loss, errors
        for indices, logits, lengths, targets in self._outputs(self._batches):
            paths = criterion.best_path(logits, lengths)
            errors = [count_errors(*pair).errors for pair in zip(targets, paths, strict=True)]
            rows += zip(indices, criterion(logits, lengths, targets).tolist(), errors, strict=True)
        rows = sorted(tuple(row) for part in self._group.gather(rows) for row in part)
        finite = {index: loss for index, loss, _ in rows if math.isfinite(loss)}
        tokens = count_tokens([self._targets[index] for index in finite])
        return DevScore(
            sum(finite.values()) / tokens if 2 * len(finite) > len(rows) else math.nan,
            100 * sum(errors for *_, errors in rows) / count_tokens(self._targets),
            [dev.id(index) for index, *_ in rows if index not in finite],
        )

    @torch.no_grad()
    def preference(self) -> Preference:
        criterion, gaps = self._worker.criterion, []
        order = [index for batch in self._batches for index in batch]
        pairs = [pair for pair in zip(order[::2], order[1::2], strict=False) if self._differ(*pair)]
        for _, logits, lengths, targets in self._outputs(pairs[:: 1 + len(pairs) // 200]):
            own, swapped = (
                criterion(logits, lengths, order).sum().item() for order in (targets, targets[::-1])
            )
            gaps.append((swapped - own) / count_tokens(targets))
        gaps = [gap for part in self._group.gather(gaps) for gap in part if math.isfinite(gap)]
        if len(gaps) < 3:
            return Preference(0.0, math.inf)
        return Preference(statistics.fmean(gaps), 2 * statistics.stdev(gaps) / math.sqrt(len(gaps)))

    def _differ(self, first: int, second: int) -> bool:
        return self._targets[first] != self._targets[second]

    def _outputs(
        self, batches: Sequence[Sequence[int]]
    ) -> Iterator[tuple[Sequence[int], Tensor, Tensor, list[list[int]]]]:
        """This worker's share: indices, logits (B, T, V), lengths (B,) and targets."""
        model, device = self._worker.model, self._worker.device
        model.eval()
        for indices in batches[self._group.rank :: self._group.size]:
            features, lengths = pad_features([load_features(self._dev.example(index)) for index in indices])
            logits, lengths = model(features.to(device), lengths.to(device))
            yield indices, logits, lengths.cpu(), [self._targets[index] for index in indices]
        model.train()
