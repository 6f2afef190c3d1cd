"""Audio that arrives through a pipe, and is read as it comes."""

import numpy as np
import soundfile

from ballast.data.corpus.arrays import as_samples, checked_rate
from ballast.data.corpus.bad_audio import BadAudio


class PipeStream:
    """Reads WAV from a file descriptor; or, given a `rate`, raw 16-bit mono samples."""

    def __init__(self, descriptor: int, rate: int | None) -> None:
        raw = (
            {"samplerate": checked_rate(rate), "channels": 1, "subtype": "PCM_16", "format": "RAW"}
            if rate
            else {}
        )
        try:
            self._sound = soundfile.SoundFile(descriptor, closefd=False, **raw)
        except soundfile.LibsndfileError:
            raise BadAudio("unreadable", "a live stream must be WAV, or raw samples with --rate") from None
        self.rate, self.seconds = self._sound.samplerate, 0.0

    def __enter__(self) -> "PipeStream":
        return self

    def __exit__(self, *_: object) -> None:
        self._sound.close()

    def read(self, count: int) -> np.ndarray:
        """Returns the next `count` mono samples once they are there, or fewer at the end."""
        samples = as_samples(self._sound.read(count, dtype="float32"))
        self.seconds += len(samples) / self.rate
        return samples
