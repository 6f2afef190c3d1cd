"""Chooses the examples of each batch, as a pure function of the seed, the epoch and the rollbacks so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

# Lengths are jittered by this share before sorting, so that an utterance meets new neighbours every epoch.
_LENGTH_JITTER = 0.05
SHAPES = 8  # torch compiles at most this many shapes of one function
_CANDIDATE_WIDTHS = 100


class Position(NamedTuple):
    """A place in the stream of batches: the epoch and the number of the next batch to train on."""

    epoch: int = 0
    batch: int = 0


class Reshuffle(NamedTuple):
    """A change of the batch order from this position on, made by a rollback. `salt` seeds the new order."""

    epoch: int
    batch: int
    salt: int


@dataclass(frozen=True)
class PlannedBatch:
    """The examples of one batch and its place in the stream, before any features are read."""

    indices: np.ndarray  # into the examples
    position: Position
    next_position: Position
    epochs_after: float  # how many epochs of audio have been seen once this batch is done
    width: int | None = None  # for a batch of a fixed shape: the frames that it is padded to


@dataclass(frozen=True)
class Epoch:
    """The batches of one epoch, in training order.

    Each `PlannedBatch` is made only when it is asked for, since a large corpus has hundreds of thousands.
    """

    number: int
    order: np.ndarray  # of the examples
    spans: np.ndarray  # (batches, 2), into `order`
    seen: np.ndarray  # (batches,): the share of the epoch's audio that is done after each
    widths: np.ndarray  # (batches,), 0 for no fixed shape

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, batch: int) -> PlannedBatch:
        start, end = self.spans[batch]
        after = Position(self.number, batch + 1) if batch + 1 < len(self) else Position(self.number + 1, 0)
        seen, width = self.number + float(self.seen[batch]), int(self.widths[batch]) or None
        return PlannedBatch(self.order[start:end], Position(self.number, batch), after, seen, width)


class Sampler:
    """All epochs as one stream of batches. An epoch shows each utterance once, at one of its speeds.

    `frames` and `utterance_of` have a number for each example. With `fixed_shapes`, all batches but a few
    remainders have one of `SHAPES` shapes.
    """

    def __init__(
        self,
        frames: np.ndarray,
        utterance_of: np.ndarray,
        batch_frames: float,
        seed: int,
        reshuffles: Sequence[Reshuffle] = (),
        fixed_shapes: bool = False,
    ) -> None:
        self._frames = frames
        self._speed_counts = np.unique(utterance_of, return_counts=True)[1]
        self._by_utterance = np.argsort(utterance_of, kind="stable")
        self._widths = choose_widths(frames) if fixed_shapes else None
        self._batch_frames = batch_frames
        self._seed = seed
        self._reshuffles = list(reshuffles)
        self.epoch = lru_cache(maxsize=2)(self._plan_epoch)

    def stream(self, start: Position) -> Iterator[PlannedBatch]:
        """Yields batches from `start` on, through one epoch after another, without end."""
        while True:
            batch = self.epoch(start.epoch)[start.batch]
            yield batch
            start = batch.next_position

    def _plan_epoch(self, epoch: int) -> Epoch:
        # numpy promises that RandomState never changes its output, so a run can resume after an upgrade.
        salts = [reshuffle.salt for reshuffle in self._reshuffles if reshuffle.epoch < epoch]
        random = np.random.RandomState(np.random.MT19937([self._seed, epoch, *salts[-1:]]))
        first_speed = np.cumsum(self._speed_counts) - self._speed_counts
        chosen = self._by_utterance[first_speed + random.randint(self._speed_counts)]
        order, spans, widths = self._cut(chosen, random.uniform(-1, 1, len(chosen)))
        turns = random.permutation(len(spans))
        for _, start, salt in (reshuffle for reshuffle in self._reshuffles if reshuffle.epoch == epoch):
            again = np.random.RandomState(np.random.MT19937([self._seed, epoch, salt]))
            turns[start:] = turns[start + again.permutation(len(turns) - start)]
        seen = np.cumsum(np.add.reduceat(self._frames[order], spans[:, 0])[turns])
        return Epoch(epoch, order, spans[turns], seen / seen[-1], widths[turns])

    def _cut(self, chosen: np.ndarray, blur: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the order of the examples, and the span and the width of each batch."""
        frames = self._frames[chosen]
        if self._widths is None:
            by_length = np.argsort(frames * (1 + _LENGTH_JITTER * blur), kind="stable")
            starts = _batch_starts(frames[by_length], self._batch_frames)
            widths = [0] * len(starts)
        else:
            padded = self._widths[np.searchsorted(self._widths, frames)]
            by_length, starts, widths, first = np.lexsort((blur, padded)), [], [], 0
            for width, count in zip(*np.unique(padded, return_counts=True), strict=True):
                rows = max(1, int(self._batch_frames / width))
                starts += range(first, first + count, rows)
                widths += [width] * (count // rows) + ([0] if count % rows else [])
                first += count
        return chosen[by_length], np.array([starts, [*starts[1:], len(chosen)]]).T, np.array(widths)


def choose_widths(frames: np.ndarray) -> np.ndarray:
    """Returns at most `SHAPES` lengths to pad batches to, in ascending order.

    It starts from the longest example, and greedily adds the length that saves the most padding.
    """
    ordered = np.sort(frames)
    sample = np.append(ordered[:: 1 + len(ordered) // 10_000], ordered[-1])
    candidates, widths = np.unique(sample[:: 1 + len(sample) // _CANDIDATE_WIDTHS]), sample[-1:]
    for _ in range(SHAPES - 1):
        trials = (np.union1d(widths, [candidate]) for candidate in candidates)
        widths = min(trials, key=lambda trial: trial[np.searchsorted(trial, sample)].sum())
    return widths


def batches_by_length(frames: np.ndarray, batch_frames: float) -> list[np.ndarray]:
    """Groups the examples' indices into batches in order of length, for evaluation and decoding."""
    order = np.argsort(frames, kind="stable")
    return np.split(order, _batch_starts(frames[order], batch_frames)[1:]) if len(order) else []


def _batch_starts(frames: np.ndarray, batch_frames: float) -> list[int]:
    """Returns the index at which each batch starts, when consecutive examples are batched.

    No batch exceeds `batch_frames`, padding included, unless it is a single longer utterance.
    """
    starts, longest = [0], 0
    for end, length in enumerate(frames.tolist()):
        longest = max(longest, length)
        if end > starts[-1] and longest * (end + 1 - starts[-1]) > batch_frames:
            starts.append(end)
            longest = length
    return starts
