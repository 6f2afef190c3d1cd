"""Padded batches of features, and SpecAugment."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ballast.config.schema import AugmentConfig
from ballast.data.audio import FRAMES_PER_SECOND

# One mask may not hide more of an utterance than this, or it could hide a one-word utterance whole.
_MAX_TIME_MASK_SHARE = 0.2


def pad_features(matrices: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
    """Returns features (B, T, F) and lengths (B,)."""
    lengths = [len(matrix) for matrix in matrices]
    padded = np.zeros((len(matrices), max(lengths), matrices[0].shape[1]), dtype=np.float32)
    for row, matrix in zip(padded, matrices, strict=True):
        row[: len(matrix)] = matrix
    return torch.from_numpy(padded), torch.tensor(lengths)


def spec_augment(features: np.ndarray, config: AugmentConfig, seed: Sequence[int]) -> np.ndarray:
    """Returns a copy of `features` (T, F) in which random bands and stretches hold each bin's mean."""
    frames, bins = features.shape
    random = np.random.Generator(np.random.PCG64(seed))
    masked = _warp_bins(features, config.freq_warp, random) if config.freq_warp else features.copy()
    mean = masked.mean(axis=0)

    def draw_span(widest: float, size: int) -> slice:
        width = int(random.random() * (int(widest) + 1))
        start = int(random.random() * (size - width + 1))
        return slice(start, start + width)

    for _ in range(config.freq_masks):
        band = draw_span(config.freq_mask_share * bins, bins)
        masked[:, band] = mean[band]
    # Rounding at random keeps the rate of masks the same for short utterances as for long ones.
    for _ in range(int(config.time_masks_per_second * frames / FRAMES_PER_SECOND + random.random())):
        masked[draw_span(min(config.time_mask_frames, _MAX_TIME_MASK_SHARE * frames), frames)] = mean
    return masked


def _warp_bins(features: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Moves the spectrum smoothly up or down by at most `share` of the bins, as another vocal tract would."""
    bins = np.arange(features.shape[1])
    shifts = np.interp(bins, np.linspace(0, bins[-1], 4), random.uniform(-share, share, 4) * len(bins))
    sources = np.clip(bins + shifts, 0, bins[-1])
    below = sources.astype(int)
    above, weight = np.minimum(below + 1, bins[-1]), (sources - below).astype(features.dtype)
    return features[:, below] * (1 - weight) + features[:, above] * weight
