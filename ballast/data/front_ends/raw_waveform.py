"""The waveform as it was recorded, for published models that were trained without normalising it."""

from typing import TYPE_CHECKING

from ballast.data.front_ends.waveform import Waveform

if TYPE_CHECKING:
    from torch import Tensor


class RawWaveform(Waveform):
    """A front end whose frames are single samples, between -1 and 1."""

    def normalise(self, features: "Tensor", mask: "Tensor", mean: "Tensor", std: "Tensor") -> "Tensor":
        return features * mask
