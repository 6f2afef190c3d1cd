"""A small convolutional model, quick enough to train on a CPU."""

import torch.nn.functional as F
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from ballast.models.layers import (
    BatchNorm,
    Dropout,
    KernelSize,
    LayerNorm,
    Subsampler,
    Subsampling,
    frame_mask,
    output_layer,
    subsampler_length_rule,
)


class ConvModel(nn.Module):
    """Two subsampling convolutions, then residual blocks of one convolution over time each."""

    length_rule = staticmethod(subsampler_length_rule)

    @validate_call
    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        dim: PositiveInt = 192,
        layers: PositiveInt = 3,
        kernel_size: KernelSize = 7,
        dropout: Dropout = 0.1,
        subsampling: Subsampling = 4,
        frontend_channels: PositiveInt = 32,
    ) -> None:
        super().__init__()
        self.subsampler = Subsampler(input_dim, dim, frontend_channels, subsampling)
        self.blocks = nn.ModuleList(_Block(dim, kernel_size, dropout) for _ in range(layers))
        self.norm = LayerNorm(dim)
        self.output = output_layer(dim, vocab_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.subsampler.output_lengths(lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.subsampler(features, lengths)
        channels = frames.transpose(1, 2).contiguous()  # (B, D, T)
        mask = frame_mask(lengths, channels.size(2))[:, None, :]
        for block in self.blocks:
            channels = channels + block(channels * mask)
        return self.output(self.norm(channels.transpose(1, 2).contiguous())), lengths


class _Block(nn.Module):
    """A convolution over time, followed by batch norm, ReLU and dropout.

    The convolution is a full one, since on a CPU a depthwise one is slower despite its fewer operations.
    """

    def __init__(self, dim: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.conv = nn.Conv1d(dim, dim, kernel_size, padding=kernel_size // 2, bias=False)
        self.norm = BatchNorm(dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, channels: Tensor) -> Tensor:
        return self.dropout(F.relu(self.norm(self.conv(channels))))
