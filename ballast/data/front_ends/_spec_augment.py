"""SpecAugment, drawn for each utterance on the host, and applied to a whole batch on the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ballast.config.schema import AugmentConfig
from ballast.system import devices

# One mask may not hide more of an utterance than this, or it could hide a one-word utterance whole.
_MAX_TIME_MASK_SHARE = 0.2
_WARP_KNOTS = 4


@dataclass(frozen=True)
class SpecAugment:
    """The frequency masks, time masks and frequency warp of one batch."""

    bands: Tensor  # (B, 1, F), true where masked
    stretches: Tensor  # (B, T, 1), likewise
    sources: Tensor | None  # (B, 1, F): the bin, with its fraction, that each bin takes its value from

    @classmethod
    def draw(
        cls,
        config: AugmentConfig,
        lengths: Sequence[int],
        shape: Sequence[int],
        seeds: Sequence[Sequence[int]],
        frames_per_second: int,
    ) -> "SpecAugment":
        """Draws the masks and the warp for a batch of `shape` (B, T, F).

        Those of an utterance depend only on its own seed and length.
        """
        rows, width, bins = shape
        bands, stretches = np.zeros((rows, 1, bins), bool), np.zeros((rows, width, 1), bool)
        sources = np.zeros((rows, 1, bins), np.float32)
        for row, (frames, seed) in enumerate(zip(lengths, seeds, strict=True)):
            random = np.random.Generator(np.random.PCG64(seed))
            if config.freq_warp:
                sources[row] = _draw_warp(bins, config.freq_warp, random)
            for _ in range(config.freq_masks):
                bands[row, 0, _draw_span(config.freq_mask_share * bins, bins, random)] = True
            widest = min(config.time_mask_frames, _MAX_TIME_MASK_SHARE * frames)
            # Rounding at random keeps the rate of masks the same for short utterances as for long ones.
            for _ in range(int(config.time_masks_per_second * frames / frames_per_second + random.random())):
                stretches[row, _draw_span(widest, frames, random)] = True
        warp = torch.from_numpy(sources) if config.freq_warp else None
        return cls(torch.from_numpy(bands), torch.from_numpy(stretches), warp)

    def __call__(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Returns a copy of features (B, T, F) in which the masks hold each bin's mean.

        Padding stays zero.
        """
        bands, stretches = (devices.to_device(mask, features.device) for mask in (self.bands, self.stretches))
        if self.sources is not None:
            sources = devices.to_device(self.sources, features.device)
            below, weight = sources.long(), sources.frac()
            above = (below + 1).clamp_max(features.size(2) - 1)
            lower, upper = (features.gather(2, bins.expand_as(features)) for bins in (below, above))
            features = lower * (1 - weight) + upper * weight
        lengths = lengths[:, None, None]
        is_real = torch.arange(features.size(1), device=features.device)[:, None] < lengths
        mean = features.sum(dim=1, keepdim=True) / lengths
        return torch.where(stretches | (bands & is_real), mean, features)


def _draw_span(widest: float, size: int, random: np.random.Generator) -> slice:
    width = int(random.random() * (int(widest) + 1))
    start = int(random.random() * (size - width + 1))
    return slice(start, start + width)


def _draw_warp(count: int, share: float, random: np.random.Generator) -> np.ndarray:
    """Draws a smooth frequency warp, and returns the fractional source bin of each of `count` bins.

    It moves the spectrum up or down by at most `share` of the bins, as another vocal tract would.
    """
    bins, knots = np.arange(count), np.linspace(0, count - 1, _WARP_KNOTS)
    shifts = np.interp(bins, knots, random.uniform(-share, share, _WARP_KNOTS) * count)
    return np.clip(bins + shifts, 0, count - 1)
