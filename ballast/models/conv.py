"""A small convolutional model, quick enough to train on a CPU."""

import torch.nn.functional as F
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from ballast.models.layers import Dropout, KernelSize, Subsampler, Subsampling, frame_mask


class ConvModel(nn.Module):
    @validate_call
    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        dim: PositiveInt = 192,
        layers: PositiveInt = 5,
        kernel_size: KernelSize = 7,
        dropout: Dropout = 0.1,
        subsampling: Subsampling = 4,
        frontend_channels: PositiveInt = 32,
    ) -> None:
        super().__init__()
        self.subsampler = Subsampler(input_dim, dim, frontend_channels, subsampling)
        self.blocks = nn.ModuleList(_Block(dim, kernel_size, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(dim)
        self.output = nn.Linear(dim, vocab_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.subsampler.output_lengths(lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.subsampler(features, lengths)  # (B, T, D)
        mask = frame_mask(lengths, frames.size(1))[:, :, None]
        for block in self.blocks:
            frames = frames + block(frames, mask)
        return self.output(self.norm(frames)), lengths


class _Block(nn.Module):
    """A convolution over time for each channel, then a gated mix of the channels."""

    def __init__(self, dim: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(dim, dim, kernel_size, padding=kernel_size // 2, groups=dim, bias=False)
        self.norm = nn.BatchNorm1d(dim)
        self.expand = nn.Linear(dim, 2 * dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        mixed = self.depthwise((frames * mask).transpose(1, 2))  # (B, D, T)
        return self.dropout(F.glu(self.expand(self.norm(mixed).transpose(1, 2)), dim=-1))
