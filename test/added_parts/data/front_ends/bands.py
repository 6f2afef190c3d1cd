"""A front end of 50 frames a second: the log energies of equal bands."""

import numpy as np

from ballast.data.front_ends._spectral import SpectralFrontEnd


class Bands(SpectralFrontEnd):
    frames_per_second = 50

    def extract(self, samples):
        size = self.config.sample_rate // self.frames_per_second
        windows = samples[: len(samples) // size * size].reshape(-1, size)
        power = np.abs(np.fft.rfft(windows))[:, 1:] ** 2
        return np.log(power.reshape(len(power), self.dim, -1).sum(axis=2) + 1e-6).astype(np.float32)

    def export_settings(self):
        return {"bands": self.dim}

    def mix_noise(self, features, noise, snr_db):
        return features
