"""Matrices that another tool has made, and that a feats.scp lists."""

import numpy as np

from ballast.data.corpus.matrices import ROWS_PER_SECOND
from ballast.data.front_ends._spectral import SpectralFrontEnd
from ballast.errors import InputError


class Matrices(SpectralFrontEnd):
    """The front end of any data directory that has features and no audio.

    It cannot compute features, so callers check `takes_audio` before giving it audio.
    """

    takes_audio = False
    frames_per_second = ROWS_PER_SECOND

    def extract(self, samples: np.ndarray) -> np.ndarray:
        raise InputError("another tool's features cannot be computed from audio; give a feats.scp.")

    def export_settings(self) -> None:
        return None

    def mix_noise(self, features: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
        raise InputError("noise cannot be mixed into another tool's features; unset augment.noise_dir.")
