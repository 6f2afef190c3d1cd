"""Log mel filterbanks, computed by lhotse."""

from functools import cached_property
from typing import Any

import numpy as np

from ballast.data.front_ends._spectral import SpectralFrontEnd
from ballast.data.front_ends.base import repeated

_WINDOW_SECONDS = 0.025
_SILENT_POWER = 1e-6  # digital silence has 1.2e-7 in every bin, which is the filterbank's floor


class Filterbank(SpectralFrontEnd):
    """Log mel energies over windows of 25 ms, 100 times a second."""

    frames_per_second = 100

    def extract(self, samples: np.ndarray) -> np.ndarray:
        return self._fbank.extract(samples, self.config.sample_rate)

    def export_settings(self) -> dict[str, Any]:
        """Returns the settings as lhotse's `Fbank.from_dict` takes them."""
        return self._fbank.to_dict()

    def mix_noise(self, features: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
        """Mixes noise in by adding the mel energies.

        The powers of uncorrelated signals add, so this works on stored features, without the audio.
        """
        noise = np.exp(noise, dtype=np.float64)
        if not _SILENT_POWER < noise.mean() < np.inf:
            return features
        speech, noise = np.exp(features, dtype=np.float64), repeated(noise, len(features))
        gain = speech.mean() / noise.mean() / 10 ** (snr_db / 10)
        return np.log(speech + gain * noise).astype(np.float32)

    def lhotse_options(self) -> dict[str, Any]:
        """Returns the options of `FbankConfig` in which a subclass differs."""
        return {}

    @cached_property
    def _fbank(self) -> Any:
        from lhotse import Fbank, FbankConfig  # lhotse and torch take seconds to import

        return Fbank(
            FbankConfig(
                sampling_rate=self.config.sample_rate,
                num_filters=self.dim,
                frame_length=_WINDOW_SECONDS,
                frame_shift=1 / self.frames_per_second,
                **self.lhotse_options(),
            )
        )
