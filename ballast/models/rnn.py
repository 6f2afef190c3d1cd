"""A deep net of plain recurrent layers with batch norm, after Deep Speech 2.

Nothing holds its recurrent gain below 1. Above 1 its states explode, or its gradients do if the states are
clipped at a ceiling.
"""

import math

import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, nn

from ballast.models.layers import (
    BatchNorm,
    Dropout,
    Subsampler,
    Subsampling,
    frame_mask,
    mirrored_times,
    output_layer,
    subsampler_length_rule,
)


class DeepRnn(nn.Module):
    """Two subsampling convolutions, then bidirectional ReLU recurrences with batch norm."""

    length_rule = staticmethod(subsampler_length_rule)

    @validate_call
    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        dim: PositiveInt = 256,
        layers: PositiveInt = 5,
        ceiling: PositiveFloat | None = 20.0,
        gain: PositiveFloat = 1.0,
        dropout: Dropout = 0.1,
        subsampling: Subsampling = 4,
        frontend_channels: PositiveInt = 32,
    ) -> None:
        super().__init__()
        self.subsampler = Subsampler(input_dim, dim, frontend_channels, subsampling)
        self.layers = nn.ModuleList(_Layer(dim, ceiling, gain) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)
        self.output = output_layer(dim, vocab_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.subsampler.output_lengths(lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.subsampler(features, lengths)  # (B, T, D)
        mirror, mask = mirrored_times(lengths, frames.size(1)), frame_mask(lengths, frames.size(1))
        for layer in self.layers:
            frames = self.dropout(layer(frames, mirror.expand_as(frames), mask[:, :, None]))
        return self.output(frames), lengths


class _Layer(nn.Module):
    """A bidirectional recurrent layer whose two directions are summed and batch-normalised."""

    def __init__(self, dim: int, ceiling: float | None, gain: float) -> None:
        super().__init__()
        self.input = nn.Linear(dim, 2 * dim)
        self.recurrence = _Recurrence(dim, ceiling, gain)
        self.norm = BatchNorm(dim)

    def forward(self, frames: Tensor, mirror: Tensor, mask: Tensor) -> Tensor:
        forwards, backwards = self.input(frames).chunk(2, dim=-1)
        past, future = self.recurrence(torch.stack([forwards, backwards.gather(1, mirror)]))
        states = (past + future.gather(1, mirror)).masked_fill(~mask, 0)
        return self.norm(states.flatten(0, 1)).view_as(states)


class _Recurrence(nn.Module):
    """A clipped-ReLU recurrence that runs both directions at once.

    torch's own RNN has no ReLU with a ceiling.
    """

    def __init__(self, dim: int, ceiling: float | None, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(2, dim, dim).uniform_(-(dim**-0.5), dim**-0.5) / gain)
        self._ceiling, self._gain = ceiling, gain

    def forward(self, drive: Tensor) -> Tensor:
        """Returns the states (2, B, T, D) for the projected inputs of both directions, of the same shape."""
        ceiling = math.inf if self._ceiling is None else self._ceiling
        return _recur(drive, (self._gain * self.weight).to(drive.dtype), ceiling)


@torch.jit.script_if_tracing  # a trace would fix the number of frames
def _recur(drive: Tensor, weight: Tensor, ceiling: float) -> Tensor:
    state, states, frames = torch.zeros_like(drive[:, :, 0]), [], drive.unbind(2)
    for time in range(drive.size(2)):
        frame = frames[time].view_as(state)  # the exporter would give it an axis too many
        state = torch.baddbmm(frame, state, weight).clamp(0.0, ceiling)
        states.append(state)
    return torch.stack(states, dim=2)
