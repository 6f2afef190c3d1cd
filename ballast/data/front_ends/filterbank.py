"""From samples to filterbank features, the same way in training and in transcription."""

from typing import Any

import numpy as np
import soxr
from lhotse import Fbank, FbankConfig

from ballast.config.schema import FeatureConfig
from ballast.data.corpus.audio import FRAMES_PER_SECOND, WINDOW_SECONDS


class Filterbank:
    def __init__(self, config: FeatureConfig) -> None:
        self._config = config
        self._fbank = Fbank(
            FbankConfig(
                sampling_rate=config.sample_rate,
                num_filters=config.num_bins,
                frame_length=WINDOW_SECONDS,
                frame_shift=1 / FRAMES_PER_SECOND,
            )
        )

    def settings(self) -> dict[str, Any]:
        """As lhotse's `Fbank.from_dict` takes them."""
        return self._fbank.to_dict()

    def __call__(self, samples: np.ndarray, rate: int, speed: float = 1.0) -> np.ndarray:
        """Returns (T, num_bins). T is 0 if the audio is shorter than one window."""
        target_rate = self._config.sample_rate
        # Playing faster is the same as claiming a higher rate, so one resampling does both jobs.
        if rate * speed != target_rate:
            samples = soxr.resample(samples, rate * speed, target_rate)
        if len(samples) < WINDOW_SECONDS * target_rate:
            return np.zeros((0, self._config.num_bins), dtype=np.float32)
        return self._fbank.extract(samples, target_rate)
