"""Loss and token error rate on the dev set, and whether the model hears what is said."""

import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ballast.criteria.frames import count_tokens
from ballast.data.batches.padding import pad_features
from ballast.data.batches.sampler import batches_by_length
from ballast.data.features.feature_set import load_features
from ballast.data.features.index import Index
from ballast.guards.run.dev_watch import DevScore, SwapGap
from ballast.guards.run.scoring import mean_loss
from ballast.system import devices
from ballast.text.scoring import count_errors
from ballast.train.worker import Setup

_SMALLEST_SAMPLE = 8  # utterances


def sample_of(data: Index, seconds: float, fewest: int = _SMALLEST_SAMPLE) -> Index:
    """Returns about that many seconds of audio, and at least `fewest` utterances, from all over the set."""
    total = data.front_end.seconds(int(data.frames.sum()))
    spacing = max(1, min(round(total / seconds), len(data) // fewest))
    return data.subset(np.arange(0, len(data), spacing))


class Evaluator:
    """Scores the model on `dev`, in fp32 as decoding does. The workers share the batches and the result."""

    def __init__(self, setup: Setup, dev: Index, batch_seconds: float) -> None:
        self._setup, self._dev, self._group = setup, dev, setup.group
        batch_frames = batch_seconds * dev.front_end.frames_per_second
        self._batches = [batch.tolist() for batch in batches_by_length(dev.frames, batch_frames)]
        self._targets = [dev.target(row) for row in range(len(dev))]

    @torch.no_grad()
    def score(self) -> DevScore:
        """Returns the criterion's loss and the greedy token error rate."""
        criterion, dev = self._setup.objective.criterion, self._dev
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
    def training_losses(self, parts: int) -> list[float]:
        """Returns the loss per token of that many parts of the set, each with utterances of all lengths.

        The model is in training mode, since batch norm's running statistics lag behind moving weights.
        """
        criterion, rows = self._setup.objective.criterion, list[tuple[int, float]]()
        devices.seed_generators(self._setup.device, self._group.rank)
        for indices, logits, lengths, targets in self._outputs(self._batches, is_training=True):
            rows += zip(indices, criterion(logits, lengths, targets).tolist(), strict=True)
        losses = dict(row for part in self._group.gather(rows) for row in part)
        order = [index for batch in self._batches for index in batch]
        return [
            mean_loss([losses[index] for index in part])
            * len(part)
            / count_tokens([self._targets[i] for i in part])
            for start in range(parts)
            if (part := order[start::parts])
        ]

    @torch.no_grad()
    def swap_gap(self) -> SwapGap:
        """Measures how much worse utterances fit each other's transcripts than their own."""
        criterion, gaps = self._setup.objective.criterion, []
        order = [index for batch in self._batches for index in batch]
        pairs = [pair for pair in zip(order[::2], order[1::2], strict=False) if self._differ(*pair)]
        for _, logits, lengths, targets in self._outputs(pairs[:: 1 + len(pairs) // 200]):
            own, swapped = (
                criterion(logits, lengths, order).sum().item() for order in (targets, targets[::-1])
            )
            gaps.append((swapped - own) / count_tokens(targets))
        gaps = [gap for part in self._group.gather(gaps) for gap in part if math.isfinite(gap)]
        if len(gaps) < 3:
            return SwapGap(0.0, math.inf)
        return SwapGap(statistics.fmean(gaps), 2 * statistics.stdev(gaps) / math.sqrt(len(gaps)))

    def _differ(self, first: int, second: int) -> bool:
        return self._targets[first] != self._targets[second]

    def _outputs(
        self, batches: Sequence[Sequence[int]], is_training: bool = False
    ) -> Iterator[tuple[Sequence[int], Tensor, Tensor, list[list[int]]]]:
        """Yields indices, logits (B, T, V), lengths (B,) and targets for this worker's share of `batches`."""
        model, device = self._setup.model, self._setup.device
        model.train(is_training)
        for indices in batches[self._group.rank :: self._group.size]:
            features, lengths = pad_features([load_features(self._dev.example(index)) for index in indices])
            logits, lengths, _ = model(features.to(device), lengths.to(device))
            yield indices, logits, lengths.cpu(), [self._targets[index] for index in indices]
        model.train()
