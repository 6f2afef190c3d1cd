"""Audio that a program holds as an array."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ballast.data.corpus.audio import LOUDEST_PEAK, mix_down
from ballast.data.corpus.bad_audio import BadAudio
from ballast.errors import InputError

_MOST_CHANNELS = 8


def checked_rate(rate: object) -> int:
    if not isinstance(rate, Real) or not 1000 <= float(rate) <= 768_000:
        raise InputError(f"an array of samples needs its rate in Hz, such as 16000, and not {rate!r}.")
    return round(float(rate))


def as_samples(audio: ArrayLike) -> np.ndarray:
    """Returns mono float32 samples of an array (T,), (T, C) or (C, T): floats within ±1, int16 or int32."""
    array = np.asarray(audio)
    if array.dtype in (np.int16, np.int32):
        array = array.astype(np.float32) / -np.iinfo(array.dtype).min
    if array.dtype.kind != "f":
        raise BadAudio("unreadable", f"the samples are of type {array.dtype}; give floats, int16 or int32")
    if array.ndim not in (1, 2) or (array.ndim == 2 and min(array.shape) > _MOST_CHANNELS):
        raise BadAudio("unreadable", f"the samples have the shape {array.shape}; give one recording's")
    if not array.size:
        return np.zeros(0, np.float32)
    channels = array[:, None] if array.ndim == 1 else array.T if array.shape[1] > _MOST_CHANNELS else array
    samples, _ = mix_down(channels.astype(np.float32, copy=False), "the array")
    if (peak := np.abs(samples).max()) > LOUDEST_PEAK:
        raise BadAudio("too_loud", f"the samples reach {peak:g}; scale them to lie within ±1")
    return samples


class ArrayStream:
    """Reads an array as `AudioStream` reads a file."""

    def __init__(self, audio: ArrayLike, rate: object) -> None:
        self.rate, self._rest = checked_rate(rate), as_samples(audio)

    def read(self, count: int) -> np.ndarray:
        samples, self._rest = self._rest[:count], self._rest[count:]
        return samples
