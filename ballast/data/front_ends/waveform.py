"""The raw-waveform front end, for models that learn their own features."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ballast.config.schema import AugmentConfig, FeatureConfig
from ballast.data.front_ends.base import Augmentation, FrontEnd, repeated
from ballast.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

_SILENT_POWER = 1e-10  # below one step of 16-bit audio
_VARIANCE_FLOOR = 1e-7


class Waveform(FrontEnd):
    """A front end whose frames are single samples, normalised per utterance to mean 0 and variance 1."""

    dim = 1

    def __init__(self, config: FeatureConfig) -> None:
        if config.storage == "compressed":
            raise InputError("a byte a sample would ruin a waveform; set features.storage=plain or none.")
        super().__init__(config)

    @property
    def frames_per_second(self) -> int:
        return self.config.sample_rate

    def extract(self, samples: np.ndarray) -> np.ndarray:
        return samples.astype(np.float32)[:, None]

    def export_settings(self) -> dict[str, Any]:
        return {"feature_type": "waveform", "sampling_rate": self.config.sample_rate}

    def normalise(self, features: "Tensor", mask: "Tensor", mean: "Tensor", std: "Tensor") -> "Tensor":
        count = mask.sum(dim=1, keepdim=True)  # (B, 1, 1)
        centred = (features - (features * mask).sum(dim=1, keepdim=True) / count) * mask
        return centred / ((centred * centred).sum(dim=1, keepdim=True) / count + _VARIANCE_FLOOR).sqrt()

    def mix_noise(self, features: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
        noise = repeated(noise, len(features))
        speech_power, noise_power = (np.square(part, dtype=np.float64).mean() for part in (features, noise))
        if noise_power <= _SILENT_POWER:
            return features
        gain = np.sqrt(speech_power / noise_power / 10 ** (snr_db / 10))
        return (features + gain * noise).astype(np.float32)

    def draw_augmentation(
        self, config: AugmentConfig, lengths: Sequence[int], width: int, seeds: Sequence[Sequence[int]]
    ) -> Augmentation:
        """Returns the identity. SpecAugment needs spectral frames, so a waveform model masks its own."""
        return lambda features, _lengths: features
