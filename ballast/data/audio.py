"""From an audio file to filterbank features, the same way in training and in transcription."""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from lhotse import Fbank, FbankConfig

from ballast.config.schema import FeatureConfig
from ballast.data.features import FRAMES_PER_SECOND
from ballast.errors import InputError

# An utterance goes through the model in one piece, and attention needs memory in the square of its length.
MAX_SECONDS = 300
_WINDOW_SECONDS = 0.025


class BadAudio(InputError):
    """One file cannot be used; the others can."""


def read_audio(path: Path) -> tuple[np.ndarray, int]:
    """Returns float32 mono samples and their rate."""
    try:
        with path.open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            if sound.frames > MAX_SECONDS * sound.samplerate:
                raise BadAudio(f"{path} is longer than the limit of {MAX_SECONDS} s; cut it into parts.")
            samples, rate = sound.read(dtype="float32", always_2d=True).mean(axis=1), sound.samplerate
    except OSError as error:
        raise BadAudio(f"cannot open {path} ({error.strerror}); check the path.") from None
    except soundfile.LibsndfileError as error:
        raise BadAudio(
            f"{path} is not readable audio ({error.error_string.rstrip('.')}); convert it to WAV or FLAC."
        ) from None
    if not np.isfinite(samples).all():
        raise BadAudio(f"{path} has samples that are not finite; export it again.")
    return samples, rate


class Filterbank:
    def __init__(self, config: FeatureConfig) -> None:
        self._config = config
        self._fbank = Fbank(
            FbankConfig(
                sampling_rate=config.sample_rate,
                num_filters=config.num_bins,
                frame_length=_WINDOW_SECONDS,
                frame_shift=1 / FRAMES_PER_SECOND,
            )
        )

    def __call__(self, samples: np.ndarray, rate: int, speed: float = 1.0) -> np.ndarray:
        """Returns (T, num_bins). T is 0 if the audio is shorter than one window."""
        target_rate = self._config.sample_rate
        # Playing faster is the same as claiming a higher rate, so one resampling does both jobs.
        if rate * speed != target_rate:
            samples = soxr.resample(samples, rate * speed, target_rate)
        if len(samples) < _WINDOW_SECONDS * target_rate:
            return np.zeros((0, self._config.num_bins), dtype=np.float32)
        return self._fbank.extract(samples, target_rate)
