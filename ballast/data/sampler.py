"""Which examples make each batch: a pure function of the seed, the epoch and the rollbacks so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ballast.data.audio import FRAMES_PER_SECOND
from ballast.data.features import Example

# Lengths are blurred by this share before sorting, so that an utterance meets new neighbours every epoch.
_LENGTH_JITTER = 0.05


class Position(NamedTuple):
    """The next batch to train on."""

    epoch: int = 0
    batch: int = 0


class Reshuffle(NamedTuple):
    """From this position on, the order is another."""

    epoch: int
    batch: int
    salt: int


@dataclass(frozen=True)
class PlannedBatch:
    indices: np.ndarray  # into the examples
    position: Position
    next_position: Position
    epochs_after: float  # how many epochs of audio have been seen once this batch is done


class Sampler:
    """All epochs as one stream of batches. An epoch shows each utterance once, at one of its speeds."""

    def __init__(
        self,
        examples: Sequence[Example],
        batch_seconds: float,
        seed: int,
        reshuffles: Sequence[Reshuffle] = (),
    ) -> None:
        self._frames = np.array([example.frames for example in examples])
        _, utterance_of, self._speed_counts = np.unique(
            [example.original for example in examples], return_inverse=True, return_counts=True
        )
        self._by_utterance = np.argsort(utterance_of, kind="stable")
        self._batch_seconds = batch_seconds
        self._seed = seed
        self._reshuffles = list(reshuffles)
        self.epoch = lru_cache(maxsize=2)(self._plan_epoch)

    def stream(self, start: Position) -> Iterator[PlannedBatch]:
        while True:
            batch = self.epoch(start.epoch)[start.batch]
            yield batch
            start = batch.next_position

    def _plan_epoch(self, epoch: int) -> list[PlannedBatch]:
        # numpy promises that RandomState never changes its output, so a run can resume after an upgrade.
        salts = [reshuffle.salt for reshuffle in self._reshuffles if reshuffle.epoch < epoch]
        random = np.random.RandomState(np.random.MT19937([self._seed, epoch, *salts[-1:]]))
        first_speed = np.cumsum(self._speed_counts) - self._speed_counts
        chosen = self._by_utterance[first_speed + random.randint(self._speed_counts)]
        blurred = self._frames[chosen] * (1 + _LENGTH_JITTER * random.uniform(-1, 1, len(chosen)))
        batches = cut_batches(chosen[np.argsort(blurred, kind="stable")], self._frames, self._batch_seconds)
        batches = [batches[index] for index in random.permutation(len(batches))]
        for _, start, salt in (reshuffle for reshuffle in self._reshuffles if reshuffle.epoch == epoch):
            order = np.random.RandomState(np.random.MT19937([self._seed, epoch, salt])).permutation(
                len(batches) - start
            )
            batches[start:] = [batches[start + index] for index in order]
        seen = np.cumsum([self._frames[batch].sum() for batch in batches])
        positions = [*(Position(epoch, index) for index in range(len(batches))), Position(epoch + 1, 0)]
        return [
            PlannedBatch(batch, positions[index], positions[index + 1], epoch + float(seen[index] / seen[-1]))
            for index, batch in enumerate(batches)
        ]


def batches_by_length(examples: Sequence[Example], batch_seconds: float) -> list[np.ndarray]:
    """Every example once, for evaluation and decoding."""
    frames = np.array([example.frames for example in examples])
    return cut_batches(np.argsort(frames, kind="stable"), frames, batch_seconds)


def cut_batches(order: np.ndarray, frames: np.ndarray, batch_seconds: float) -> list[np.ndarray]:
    """No batch exceeds `batch_seconds`, padding included, unless it is a single longer utterance."""
    batches, start, longest = [], 0, 0
    for end, length in enumerate(frames[order].tolist()):
        longest = max(longest, length)
        if end > start and longest * (end + 1 - start) > batch_seconds * FRAMES_PER_SECOND:
            batches.append(order[start:end])
            start, longest = end, length
    return [*batches, order[start:]] if len(order) else []
