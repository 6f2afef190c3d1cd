"""Cuts reads into chunks to train on, and finds chunks whose dwells suggest a wrong mapping.

A base's dwell is the number of samples that it lasts.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ballast.data.corpus.findings import Finding
from ballast.nanopore.reads import SAMPLES_PER_ROW, Read, as_rows, median_and_spread

_FEWEST_FOR_STATISTICS = 8
_SIGMAS = 4.0
_LEAST_RATIO = 1.25  # protects very even data, in which any chunk is many deviations out


@dataclass(frozen=True, slots=True)
class Chunk:
    """A stretch of a read that serves as one utterance: its bases, its length and its longest dwell."""

    id: str
    read: str
    bases: str  # those that begin in it
    samples: int
    longest_dwell: int

    @property
    def mean_dwell(self) -> float:
        return self.samples / max(1, len(self.bases))


def cut_chunks(read: Read, samples: int) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Cuts a read's mapped signal into chunks of `samples`, and yields each with its feature rows.

    Equal lengths waste no padding, so a remainder is left out. Only a read that is shorter than `samples`
    makes a shorter chunk.
    """
    begin, end = int(read.starts[0]), int(read.starts[-1])
    samples = min(samples, (end - begin) // SAMPLES_PER_ROW * SAMPLES_PER_ROW)
    for start in range(begin, end - samples + 1, samples) if samples else ():
        first, last = np.searchsorted(read.starts[:-1], [start, start + samples])
        longest = int(np.diff([start, *read.starts[first:last], start + samples]).max())
        chunk = Chunk(f"{read.id}-{start:08}", read.id, read.bases[first:last], samples, longest)
        yield chunk, as_rows(read.signal[start : start + samples])


def find_dwell_outliers(chunks: Sequence[Chunk], usual: Sequence[Chunk]) -> Iterator[Finding]:
    """Yields a finding for each chunk whose mean or longest dwell is an outlier compared with `usual`.

    The limits come from the median and the MAD of the logarithms, since dwells have a long tail.
    """
    if len(usual) < _FEWEST_FOR_STATISTICS:
        return
    low, mean, high = _limits([chunk.mean_dwell for chunk in usual])
    _, longest, too_long = _limits([chunk.longest_dwell for chunk in usual])
    for chunk in chunks:
        if not low <= chunk.mean_dwell <= high:
            detail = f"{len(chunk.bases)} bases in {chunk.samples} samples; usual is {mean:.1f} a base"
            yield Finding(chunk.id, "mean_dwell", "dropped", detail)
        elif chunk.longest_dwell > too_long:
            detail = (
                f"one base lasts {chunk.longest_dwell} samples; in the median chunk, {longest:.0f} at most"
            )
            yield Finding(chunk.id, "longest_dwell", "dropped", detail)


def _limits(values: Sequence[float]) -> tuple[float, float, float]:
    """Returns the lower outlier limit, the median and the upper outlier limit of `values`."""
    median, spread = median_and_spread(np.log(values))
    reach = max(_SIGMAS * spread, math.log(_LEAST_RATIO))
    return math.exp(median - reach), math.exp(median), math.exp(median + reach)
