"""The filterbank of Seamless, which w2v-BERT takes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ballast.data.front_ends._spectral import centred_with_variance
from ballast.data.front_ends.filterbank import Filterbank

if TYPE_CHECKING:
    from torch import Tensor

_SCALE = 1 << 15  # the samples are those of 16-bit audio, as in Kaldi
_VARIANCE_FLOOR = 1e-7


class Seamless(Filterbank):
    """Kaldi's filterbank with its default edges, in which each utterance's bins are normalised."""

    def extract(self, samples: np.ndarray) -> np.ndarray:
        return super().extract(samples * _SCALE)

    def export_settings(self) -> dict[str, Any]:
        return super().export_settings() | {"sample_scale": _SCALE}

    def normalise(self, features: "Tensor", mask: "Tensor", mean: "Tensor", std: "Tensor") -> "Tensor":
        centred, variance = centred_with_variance(features, mask)
        return centred / (variance + _VARIANCE_FLOOR).sqrt()

    def lhotse_options(self) -> dict[str, Any]:
        return {"snip_edges": True, "high_freq": 0.0}
