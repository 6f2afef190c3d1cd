"""A Conformer without its attention, which learns fastest from a few hours of speech on a CPU."""

import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt, validate_call
from torch import Tensor, nn

from ballast.models.layers import (
    Dropout,
    KernelSize,
    LayerNorm,
    Subsampler,
    Subsampling,
    frame_mask,
    output_layer,
    subsampler_length_rule,
)


class GatedConvModel(nn.Module):
    """Two subsampling convolutions, then blocks of a gated convolution and a feed-forward module."""

    length_rule = staticmethod(subsampler_length_rule)

    @validate_call
    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        dim: PositiveInt = 192,
        layers: PositiveInt = 5,
        kernel_size: KernelSize = 9,
        dropout: Dropout = 0.1,
        subsampling: Subsampling = 4,
        frontend_channels: PositiveInt = 32,
        frontend_blocks: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        self.subsampler = Subsampler(input_dim, dim, frontend_channels, subsampling, frontend_blocks)
        self.blocks = nn.ModuleList(_Block(dim, kernel_size, dropout) for _ in range(layers))
        self.norm = LayerNorm(dim)
        self.output = output_layer(dim, vocab_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.subsampler.output_lengths(lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.subsampler(features, lengths)  # (B, T, D)
        mask = frame_mask(lengths, frames.size(1))[:, :, None]
        for block in self.blocks:
            frames = block(frames, mask)
        return self.output(self.norm(frames)), lengths


class _Block(nn.Module):
    """A convolution module and a feed-forward module, each with a residual connection."""

    def __init__(self, dim: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self._dropout = dropout
        self.gate = nn.Sequential(LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GLU())
        # As a 2-D convolution it takes (B, T, D) as it lies in memory, with no copy.
        self.depthwise = nn.Conv2d(dim, dim, (1, kernel_size), padding=(0, kernel_size // 2), groups=dim)
        self.mix = nn.Sequential(LayerNorm(dim), nn.SiLU(), nn.Linear(dim, dim))
        self.feed_forward = nn.Sequential(
            LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.SiLU(), nn.Linear(2 * dim, dim)
        )

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        gated = (self.gate(frames) * mask).transpose(1, 2)[:, :, None]  # (B, D, 1, T)
        frames = frames + self._dropped(self.mix(self.depthwise(gated).squeeze(2).transpose(1, 2)))
        return frames + self._dropped(self.feed_forward(frames))

    def _dropped(self, frames: Tensor) -> Tensor:
        """Drops a channel for the whole utterance. That takes few random numbers, which are slow on a CPU."""
        if not (self.training and self._dropout):
            return frames
        return frames * F.dropout(frames.new_ones(frames.size(0), 1, frames.size(2)), self._dropout)
