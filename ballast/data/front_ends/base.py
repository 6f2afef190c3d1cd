"""The interface of a front end, which makes, normalises and augments a model's input.

Stages 2 and 4 ask a front end for its sizes without needing torch, so its file imports torch only in methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr

from ballast.config.parts import FRONT_ENDS, find_part, name_of_part
from ballast.config.schema import AugmentConfig, FeatureConfig
from ballast.data.corpus.audio import MIN_SECONDS

if TYPE_CHECKING:
    from torch import Tensor

# features (B, T, F) padded with zeros, and lengths (B,), both on the device -> features (B, T, F)
Augmentation = Callable[["Tensor", "Tensor"], "Tensor"]


class FrontEnd(ABC):
    """Makes a model's input from audio, and normalises and augments it.

    The input is always a matrix (T, F), whose T rows are called frames and which is called the features.
    """

    takes_audio = True  # if not, another tool makes the features

    def __init__(self, config: FeatureConfig) -> None:
        self.config = config

    @property
    def name(self) -> str:
        return name_of_part(self)

    @property
    @abstractmethod
    def frames_per_second(self) -> int: ...

    @property
    @abstractmethod
    def dim(self) -> int:
        """The size of a frame, F."""

    def frames(self, seconds: float) -> int:
        return round(seconds * self.frames_per_second)

    def seconds(self, frames: int) -> float:
        return frames / self.frames_per_second

    def __call__(self, samples: np.ndarray, rate: int, speed: float = 1.0) -> np.ndarray:
        """Returns the features (T, F) of audio played at `speed`. T is 0 if it is too short for any."""
        target_rate = self.config.sample_rate
        # Playing faster is the same as claiming a higher rate, so one resampling does both jobs.
        if rate * speed != target_rate:
            samples = soxr.resample(samples, rate * speed, target_rate)
        if len(samples) < MIN_SECONDS * target_rate:
            return np.zeros((0, self.dim), dtype=np.float32)
        return self.extract(samples)

    @abstractmethod
    def extract(self, samples: np.ndarray) -> np.ndarray:
        """Returns the float32 features (T, F) of samples at `features.sample_rate`."""

    @abstractmethod
    def export_settings(self) -> dict[str, Any] | None:
        """Returns what a program without Ballast needs to know to compute the same features."""

    @abstractmethod
    def normalise(self, features: "Tensor", mask: "Tensor", mean: "Tensor", std: "Tensor") -> "Tensor":
        """Normalises features (B, T, F) as the first layer of the model, leaving zeros as padding.

        `mask` (B, T, 1) is true for real frames. `mean` and `std` (F,) are those of the training set.
        """

    @abstractmethod
    def mix_noise(self, features: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
        """Returns `features` with the features of `noise` mixed in at `snr_db`. Short noise is repeated."""

    @abstractmethod
    def draw_augmentation(
        self, config: AugmentConfig, lengths: Sequence[int], width: int, seeds: Sequence[Sequence[int]]
    ) -> Augmentation:
        """Draws the augmentation of a batch that is padded to `width` frames, in a loader's thread.

        What an utterance gets must depend only on its own seed and length, or resuming would not be exact.
        """


@cache
def front_end_for(config: FeatureConfig, given: bool = False) -> FrontEnd:
    """Returns the front end that `config` names, or `matrices` for features `given` by another tool."""
    front_end: FrontEnd = find_part(FRONT_ENDS, "matrices" if given else config.kind, FrontEnd)(config)
    return front_end


def repeated(noise: np.ndarray, frames: int) -> np.ndarray:
    """Returns `noise` (T, F), cut or repeated to that many frames."""
    return noise[np.arange(frames) % len(noise)]
