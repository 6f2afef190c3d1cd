"""A read: the current through a pore, and the bases that caused it."""

from dataclasses import dataclass

import numpy as np

# At the 4 kHz of R9 pores that makes 100 rows a second, like any other features, so seconds stay true.
SAMPLES_PER_ROW = 40
_MAD_TO_SIGMA = 1.4826


class DamagedRead(Exception):
    """An error that makes one read unusable. `bases` is its reference, if that much could be read."""

    def __init__(self, problem: str, bases: str = "") -> None:
        super().__init__(problem)
        self.bases = bases


@dataclass(frozen=True)
class Read:
    """A read's signal, its reference bases, and the mapping between them."""

    id: str
    signal: np.ndarray  # (samples,), scaled to a level of about 0 and a spread of about 1
    bases: str  # those that are mapped to the signal
    starts: np.ndarray  # (bases + 1,): the sample at which each begins, and then where the last ends

    @property
    def mapped_signal(self) -> np.ndarray:
        """The part of the signal that the bases are mapped to."""
        return self.signal[self.starts[0] : self.starts[-1]]


def as_rows(signal: np.ndarray) -> np.ndarray:
    """Reshapes a signal (samples,) into feature rows (rows, SAMPLES_PER_ROW).

    The last row is padded by repeating the last sample, which adds no base.
    """
    return np.pad(signal, (0, -len(signal) % SAMPLES_PER_ROW), mode="edge").reshape(-1, SAMPLES_PER_ROW)


def median_and_spread(values: np.ndarray) -> tuple[float, float]:
    """Returns the median, and the standard deviation as estimated from the median absolute deviation."""
    median = float(np.median(values))
    return median, _MAD_TO_SIGMA * float(np.median(np.abs(values - median)))
