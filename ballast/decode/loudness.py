"""Measures the level of audio as it is read, which shows where the pauses are."""

from typing import Protocol

import numpy as np

LEVELS_PER_SECOND = 100


class Samples(Protocol):
    """Mono audio that is read from start to end."""

    rate: int

    def read(self, count: int) -> np.ndarray:
        """Returns the next `count` samples, or fewer at the end."""


class Meter:
    """The level, in dB, of each 10 ms of the samples that it is given."""

    def __init__(self, rate: int) -> None:
        self._rate, self._count, self.first = rate, 0, 0  # `first` is the number of the first level held
        self._rest, self._parts = np.zeros(0, np.float32), [np.zeros(0, np.float32)]

    def add(self, samples: np.ndarray) -> None:
        samples, done = np.concatenate([self._rest, samples]), self._count * self._rate // LEVELS_PER_SECOND
        count = (done + len(samples)) * LEVELS_PER_SECOND // self._rate
        edges = np.arange(self._count, count + 1) * self._rate // LEVELS_PER_SECOND - done
        if count > self._count:
            # Differences weigh the high frequencies, so that an s is heard and a hum is not.
            changes = np.diff(samples[: edges[-1]], prepend=samples[0])
            power = np.add.reduceat(changes * changes, edges[:-1]) / np.diff(edges).clip(min=1)
            self._parts.append(10 * np.log10(power + 1e-10, dtype=np.float32))
            samples, self._count = samples[edges[-1] :], count
        self._rest = samples

    @property
    def levels(self) -> np.ndarray:
        self._parts = [np.concatenate(self._parts)]
        return self._parts[0]

    def forget(self, before: float) -> None:
        """Drops the levels before this many seconds."""
        count = min(len(self.levels), max(0, int(before * LEVELS_PER_SECOND) - self.first))
        self._parts, self.first = [self.levels[count:]], self.first + count


class Metered:
    """A stream whose samples pass through `meter` as they are read."""

    def __init__(self, stream: Samples) -> None:
        self._stream, self.rate, self.meter = stream, stream.rate, Meter(stream.rate)

    def read(self, count: int) -> np.ndarray:
        self.meter.add(samples := self._stream.read(count))
        return samples


class Resumed:
    """A stream from its start again, when `head` has been read of it."""

    def __init__(self, head: np.ndarray, stream: Samples) -> None:
        self._head, self._stream, self.rate = head, stream, stream.rate

    def read(self, count: int) -> np.ndarray:
        samples, self._head = self._head[:count], self._head[count:]
        return np.concatenate([samples, self._stream.read(count - len(samples))])


def levels_of(samples: np.ndarray, rate: int) -> np.ndarray:
    meter = Meter(rate)
    meter.add(samples)
    return meter.levels
