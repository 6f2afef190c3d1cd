"""The Conformer of Gulati et al. (2020), with rotary positions, and layer norm in its convolutions."""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from ballast.models.layers import (
    Dropout,
    KernelSize,
    LayerNorm,
    Subsampler,
    Subsampling,
    attention,
    frame_mask,
    output_layer,
    subsampler_length_rule,
)


class Conformer(nn.Module):
    """Two subsampling convolutions, then Conformer blocks."""

    length_rule = staticmethod(subsampler_length_rule)

    @validate_call
    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        dim: PositiveInt = 256,
        layers: PositiveInt = 12,
        heads: PositiveInt = 4,
        kernel_size: KernelSize = 31,
        dropout: Dropout = 0.1,
        subsampling: Subsampling = 4,
        frontend_channels: PositiveInt = 64,
    ) -> None:
        super().__init__()
        if dim % (2 * heads):
            raise ValueError(f"dim ({dim}) should be a multiple of twice the heads ({heads})")
        self._head_dim = dim // heads
        self.subsampler = Subsampler(input_dim, dim, frontend_channels, subsampling)
        self.blocks = nn.ModuleList(_Block(dim, heads, kernel_size, dropout) for _ in range(layers))
        self.output = output_layer(dim, vocab_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.subsampler.output_lengths(lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.subsampler(features, lengths)  # (B, T, D)
        mask = frame_mask(lengths, frames.size(1))
        rates = 10000 ** -(torch.arange(0, self._head_dim, 2, device=frames.device) / self._head_dim)
        angles = torch.arange(frames.size(1), device=frames.device)[:, None] * rates  # (T, head_dim / 2)
        rotation = angles.cos(), angles.sin()
        for block in self.blocks:
            frames = block(frames, mask, rotation)
        return self.output(frames), lengths


class _Block(nn.Module):
    """A Conformer block: self-attention and convolution between two half-step feed-forward modules."""

    def __init__(self, dim: int, heads: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.feed_forward_in = _feed_forward(dim, dropout)
        self.attention = _SelfAttention(dim, heads)
        self.convolution = _Convolution(dim, kernel_size)
        self.feed_forward_out = _feed_forward(dim, dropout)
        self.dropout = nn.Dropout(dropout)
        self.norm = LayerNorm(dim)

    def forward(self, frames: Tensor, mask: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
        frames = frames + 0.5 * self.dropout(self.feed_forward_in(frames))
        frames = frames + self.dropout(self.attention(frames, mask, rotation))
        frames = frames + self.dropout(self.convolution(frames, mask))
        return self.norm(frames + 0.5 * self.dropout(self.feed_forward_out(frames)))


def _feed_forward(dim: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        LayerNorm(dim), nn.Linear(dim, 4 * dim), nn.SiLU(), nn.Dropout(dropout), nn.Linear(4 * dim, dim)
    )


class _SelfAttention(nn.Module):
    """Multi-head self-attention with rotary position embeddings."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.norm = LayerNorm(dim)
        self.inputs = nn.Linear(dim, 3 * dim)
        self.output = nn.Linear(dim, dim)

    def forward(self, frames: Tensor, mask: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
        projected = self.inputs(self.norm(frames)).view(frames.size(0), frames.size(1), 3, self._heads, -1)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind(0)  # each (B, heads, T, head_dim)
        attended = attention(_rotate(query, *rotation), _rotate(key, *rotation), value, mask[:, None, None])
        return self.output(attended.transpose(1, 2).flatten(2))


def _rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = vectors.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1).to(vectors.dtype)


class _Convolution(nn.Module):
    """The Conformer's convolution module, with layer norm in place of batch norm."""

    def __init__(self, dim: int, kernel_size: int) -> None:
        super().__init__()
        self.input_norm = LayerNorm(dim)
        self.expand = nn.Linear(dim, 2 * dim)
        self.depthwise = nn.Conv1d(dim, dim, kernel_size, padding=kernel_size // 2, groups=dim)
        self.norm = LayerNorm(dim)
        self.output = nn.Linear(dim, dim)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        gated = F.glu(self.expand(self.input_norm(frames)), dim=-1) * mask[:, :, None]
        mixed = self.depthwise(gated.transpose(1, 2)).transpose(1, 2).contiguous()
        return self.output(F.silu(self.norm(mixed)))
