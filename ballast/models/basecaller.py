"""Convolutions over raw signal, then recurrent layers in alternating directions, as in nanopore basecallers.

A row of its input is a run of samples and not a spectrum, so it makes several output frames of each row.
"""

from collections.abc import Callable
from typing import Literal

import torch.nn.functional as F
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from ballast.models.layers import KernelSize, LayerNorm, divide_up, frame_mask, mirrored_times, run_lstm

_SAMPLE_CHANNELS, _SAMPLE_KERNEL = 32, 5
# Scales the first layer's initial weights, to spread its non-linearities over the range of the current,
# whose levels identify the bases.
_FIRST_GAIN = 4.0


class Basecaller(nn.Module):
    """A network that takes rows of raw signal, and makes one frame for every `subsampling` samples."""

    input_kinds = ("matrices",)

    @staticmethod
    @validate_call
    def length_rule(input_dim: int, subsampling: PositiveInt, **_: object) -> Callable[[Tensor], Tensor]:
        return lambda lengths: divide_up(lengths * input_dim, subsampling)

    @validate_call
    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        dim: PositiveInt = 96,
        layers: PositiveInt = 3,
        kernel_size: KernelSize = 9,
        subsampling: PositiveInt = 5,
        cell: Literal["lstm", "relu"] = "lstm",
    ) -> None:
        super().__init__()
        self._row, self._stride = input_dim, subsampling  # both in samples
        first, second = (
            nn.Conv1d(channels, _SAMPLE_CHANNELS, _SAMPLE_KERNEL, padding=_SAMPLE_KERNEL // 2)
            for channels in (1, _SAMPLE_CHANNELS)
        )
        for weight in first.parameters():
            weight.data *= _FIRST_GAIN
        self.samples = nn.ModuleList([first, second])
        self.strided = nn.Conv1d(_SAMPLE_CHANNELS, dim, kernel_size, subsampling, padding=kernel_size // 2)
        self.layers = nn.ModuleList(_Layer(dim, cell) for _ in range(layers))
        self.norm = LayerNorm(dim)
        self.output = nn.Linear(dim, vocab_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return divide_up(lengths * self._row, self._stride)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        is_real = frame_mask(lengths, features.size(1))[:, :, None].expand_as(features).flatten(1)[:, None]
        signal = features.flatten(1)[:, None] * is_real  # (B, 1, samples)
        for conv in self.samples:
            signal = F.silu(conv(signal)) * is_real
        frames = F.silu(self.strided(signal)).transpose(1, 2)  # (B, T', D)
        lengths = self.output_lengths(lengths)
        mirror = mirrored_times(lengths, frames.size(1)).expand_as(frames)
        for layer in self.layers:
            frames = layer(frames.gather(1, mirror))  # so the first runs backwards
        if len(self.layers) % 2:
            frames = frames.gather(1, mirror)
        return self.output(self.norm(frames)), lengths


class _Layer(nn.Module):
    """Layer norm, then a unidirectional recurrent layer with a residual connection."""

    def __init__(self, dim: int, cell: str) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        # Nothing bounds the states of `relu`, so it can overflow as an LSTM cannot.
        self.recurrence = (
            nn.LSTM(dim, dim, batch_first=True)
            if cell == "lstm"
            else nn.RNN(dim, dim, nonlinearity="relu", batch_first=True)
        )

    def forward(self, frames: Tensor) -> Tensor:
        frames = self.norm(frames)
        return frames + run_lstm(self.recurrence, frames)
