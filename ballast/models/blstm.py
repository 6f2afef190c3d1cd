"""A bidirectional LSTM."""

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from ballast.models.layers import (
    Dropout,
    LayerNorm,
    Subsampler,
    Subsampling,
    mirrored_times,
    output_layer,
    run_lstm,
    subsampler_length_rule,
)


class BiLstm(nn.Module):
    """Two subsampling convolutions, then bidirectional LSTM layers."""

    length_rule = staticmethod(subsampler_length_rule)

    @validate_call
    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        dim: PositiveInt = 256,
        layers: PositiveInt = 3,
        dropout: Dropout = 0.1,
        subsampling: Subsampling = 4,
        frontend_channels: PositiveInt = 32,
    ) -> None:
        super().__init__()
        self.subsampler = Subsampler(input_dim, dim, frontend_channels, subsampling)
        self.layers = nn.ModuleList(_Layer(2 * dim if index else dim, dim) for index in range(layers))
        self.dropout = nn.Dropout(dropout)
        self.output = output_layer(2 * dim, vocab_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.subsampler.output_lengths(lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.subsampler(features, lengths)  # (B, T, D)
        mirror = mirrored_times(lengths, frames.size(1))
        for layer in self.layers:
            frames = self.dropout(layer(frames, mirror))
        return self.output(frames), lengths


class _Layer(nn.Module):
    """A forward and a backward LSTM, whose outputs are concatenated and layer-normalised."""

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(input_dim, dim, batch_first=True)
        self.backwards = nn.LSTM(input_dim, dim, batch_first=True)
        self.norm = LayerNorm(2 * dim)

    def forward(self, frames: Tensor, mirror: Tensor) -> Tensor:
        past = run_lstm(self.forwards, frames)
        future = run_lstm(self.backwards, frames.gather(1, mirror.expand_as(frames)))
        return self.norm(torch.cat([past, future.gather(1, mirror.expand_as(future))], dim=-1))
