"""The base class of the front ends whose frames are spectra, or are treated like spectra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ballast.config.schema import AugmentConfig
from ballast.data.front_ends.base import Augmentation, FrontEnd

if TYPE_CHECKING:
    from torch import Tensor


class SpectralFrontEnd(FrontEnd):
    """Frames of `features.num_bins` values, with global mean and variance normalisation and SpecAugment."""

    @property
    def dim(self) -> int:
        return self.config.num_bins

    def normalise(self, features: "Tensor", mask: "Tensor", mean: "Tensor", std: "Tensor") -> "Tensor":
        return (features - mean) / std * mask

    def draw_augmentation(
        self, config: AugmentConfig, lengths: Sequence[int], width: int, seeds: Sequence[Sequence[int]]
    ) -> Augmentation:
        from ballast.data.front_ends._spec_augment import SpecAugment

        return SpecAugment.draw(
            config, lengths, (len(lengths), width, self.dim), seeds, self.frames_per_second
        )


def centred_with_variance(features: "Tensor", mask: "Tensor") -> tuple["Tensor", "Tensor"]:
    """Returns features (B, T, F) without each utterance's mean, and its unbiased variance (B, 1, F)."""
    count = mask.sum(dim=1, keepdim=True)
    centred = (features - (features * mask).sum(dim=1, keepdim=True) / count) * mask
    return centred, (centred * centred).sum(dim=1, keepdim=True) / (count - 1).clamp_min(1)
