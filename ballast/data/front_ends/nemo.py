"""NeMo's log mel spectrogram, which Parakeet takes."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ballast.data.front_ends._spectral import centred_with_variance
from ballast.data.front_ends.filterbank import Filterbank

if TYPE_CHECKING:
    from torch import Tensor

SETTINGS: dict[str, Any] = {"hop_length": 160, "n_fft": 512, "win_length": 400, "preemphasis": 0.97}
_ENERGY_FLOOR, _STD_FLOOR = 2**-24, 1e-5


class Nemo(Filterbank):
    """Energies in Slaney's mel bins, in which each utterance's bins are normalised. It is for 16 kHz."""

    def extract(self, samples: np.ndarray) -> np.ndarray:
        import torch

        emphasised = np.append(samples[0], samples[1:] - SETTINGS["preemphasis"] * samples[:-1])
        spectra = torch.stft(
            torch.from_numpy(emphasised).float(),
            SETTINGS["n_fft"],
            SETTINGS["hop_length"],
            SETTINGS["win_length"],
            torch.hann_window(SETTINGS["win_length"], periodic=False),
            pad_mode="constant",
            return_complex=True,
        )  # (bins, T + 1)
        return np.log(spectra[:, :-1].abs().square().numpy().T @ self._filters + _ENERGY_FLOOR)

    def export_settings(self) -> dict[str, Any]:
        sizes = {"sampling_rate": self.config.sample_rate, "feature_size": self.dim}
        return {"feature_type": "nemo", **sizes, **SETTINGS}

    def normalise(self, features: "Tensor", mask: "Tensor", mean: "Tensor", std: "Tensor") -> "Tensor":
        centred, variance = centred_with_variance(features, mask)
        return centred / (variance.sqrt() + _STD_FLOOR)

    @cached_property
    def _filters(self) -> np.ndarray:
        from transformers.audio_utils import mel_filter_bank

        rate, bins = self.config.sample_rate, SETTINGS["n_fft"] // 2 + 1
        return mel_filter_bank(bins, self.dim, 0, rate / 2, rate, "slaney", "slaney").astype(np.float32)
