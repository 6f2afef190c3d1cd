"""Parts that the built-in models share.

Padding is zeroed before every operation that mixes frames, so it looks like the edge of the utterance.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import AfterValidator, Field, PositiveInt, validate_call
from torch import Tensor, nn

from ballast.system import compat
from ballast.system.devices import full_precision


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("it should be odd")
    return size


KernelSize = Annotated[PositiveInt, AfterValidator(_odd)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
Subsampling = Literal[1, 2, 4, 8]


def frame_mask(lengths: Tensor, frames: int) -> Tensor:
    """Returns a mask (B, T) that is true for frames that are not padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def mirrored_times(lengths: Tensor, frames: int) -> Tensor:
    """Returns time indices (B, T, 1) that reverse each utterance within its own length.

    Padding thus stays last in both directions. Packed sequences do the same, but need the lengths on the
    host.
    """
    times = torch.arange(frames, device=lengths.device)
    return torch.where(frame_mask(lengths, frames), lengths[:, None] - 1 - times, times)[:, :, None]


def output_layer(dim: int, vocab_size: int) -> nn.Linear:
    """Returns a linear output layer whose bias gives blank a probability of about 0.9 from the start.

    That is about as likely as blank ends up. From a uniform start, the first updates bend the whole network
    toward blank, and it can then settle on emitting tokens at the utterance's edges, far from their sound.
    """
    layer = nn.Linear(dim, vocab_size)
    with torch.no_grad():
        layer.bias[0] = math.log(9 * vocab_size)
    return layer


def divide_up(lengths: Tensor, divisor: int) -> Tensor:
    """Divides lengths by `divisor`, rounding up."""
    return torch.div(lengths + divisor - 1, divisor, rounding_mode="floor")


@validate_call
def subsampler_length_rule(
    input_dim: int, subsampling: Subsampling, **_: object
) -> Callable[[Tensor], Tensor]:
    """Returns the output lengths of a model that starts with a `Subsampler`, as a function of its input's."""
    return partial(divide_up, divisor=subsampling)


class LayerNorm(nn.LayerNorm):
    """Layer norm that always runs in fp32. Autocast ensures that on a GPU, but not on a CPU."""

    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.float())


class BatchNorm(nn.BatchNorm1d):
    """Batch norm that uses its running statistics for a training batch of a single frame."""

    def forward(self, channels: Tensor) -> Tensor:
        if self.training and channels.numel() == self.num_features:  # one frame has no statistics of its own
            return F.batch_norm(channels, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(channels)


class Subsampler(nn.Module):
    """Convolutions over time and frequency that make ceil(T / factor) frames of T.

    `blocks` residual convolutions follow those that subsample.
    """

    def __init__(self, input_dim: int, output_dim: int, channels: int, factor: int, blocks: int = 0) -> None:
        super().__init__()
        self._factor = factor
        halvings = factor.bit_length() - 1
        self._time_strides = [2] * halvings + [1] * (2 - halvings)
        self.convs = nn.ModuleList()
        for index, time_stride in enumerate(self._time_strides):
            self.convs.append(nn.Conv2d(channels if index else 1, channels, 3, (time_stride, 2), padding=1))
            input_dim = (input_dim + 1) // 2
        self.blocks = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(blocks))
        self.projection = nn.Linear(channels * input_dim, output_dim)
        self.norm = LayerNorm(output_dim)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return divide_up(lengths, self._factor)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        maps = features.unsqueeze(1)  # (B, C, T, F)
        for conv, time_stride in zip(self.convs, self._time_strides, strict=True):
            maps = F.relu(conv(maps * frame_mask(lengths, maps.size(2))[:, None, :, None]))
            lengths = divide_up(lengths, time_stride)
        for conv in self.blocks:
            maps = maps + F.relu(conv(maps * frame_mask(lengths, maps.size(2))[:, None, :, None]))
        return self.norm(self.projection(maps.transpose(1, 2).flatten(2))), lengths  # (B, T', D)


def run_lstm(lstm: torch.nn.RNNBase, frames: Tensor) -> Tensor:
    """Runs a recurrent layer over frames (B, T, D), and returns its outputs.

    On a CPU it runs in fp32, as half-precision LSTMs exist only for some torch versions and processors.
    """
    if frames.is_cuda:
        return lstm(frames)[0]
    with full_precision(frames.device):
        return lstm(frames.float())[0]


def attention(query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
    """Computes scaled dot-product attention, with torch's fused kernel where there is one.

    `query`, `key` and `value` are (B, heads, T, D). `visible` (B, 1, 1, T) is true for keys that are not
    padding.
    """
    if compat.HAS_FUSED_ATTENTION:
        return F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
    scores = (query * query.size(-1) ** -0.5) @ key.transpose(-2, -1)  # (B, heads, T, T)
    return scores.float().masked_fill(~visible, -torch.inf).softmax(-1).to(value.dtype) @ value
