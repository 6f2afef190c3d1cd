"""The wav2vec2 family: wav2vec2 itself, XLS-R and MMS, and HuBERT and WavLM."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ballast.models.layers import frame_mask
from ballast.models.published.encoder import PublishedEncoder, convolved, padding_zeroed
from ballast.system.devices import full_precision


class Wav2Vec2(PublishedEncoder):
    """Strided convolutions over the waveform, and then a Transformer."""

    input_kinds = ("waveform", "raw_waveform")
    model_types = ("wav2vec2", "hubert", "wavlm")
    extractor_name = "Wav2Vec2FeatureExtractor"

    @classmethod
    def length_rule(cls, input_dim: int, architecture: Any, **_: object) -> Callable[[Tensor], Tensor]:
        return cls.rule_of(architecture)

    @staticmethod
    def adapt(body: Any) -> None:
        """Folds the positional convolution's weight norm, whose tensors each version of torch names anew."""
        if getattr(body, "adapter", None) is not None:
            raise ValueError("add_adapter, which shortens the output for a decoder, is not supported")
        convolution = body.encoder.pos_conv_embed.conv
        if parametrize.is_parametrized(convolution):
            parametrize.remove_parametrizations(convolution, "weight")
        elif hasattr(convolution, "weight_g"):
            nn.utils.remove_weight_norm(convolution)

    @staticmethod
    def frames_of(config: Any, lengths: Tensor) -> Tensor:
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            lengths = convolved(lengths, kernel, stride)
        return lengths

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        channels = features.transpose(1, 2)  # (B, 1, T)
        for layer in self.body.feature_extractor.conv_layers:
            lengths = convolved(lengths, layer.conv.kernel_size[0], layer.conv.stride[0])
            if isinstance(norm := getattr(layer, "layer_norm", None), nn.GroupNorm):
                channels = layer.activation(_normalised_over_time(layer.conv(channels), lengths, norm))
            else:
                channels = layer(channels)
        projected = self.body.feature_projection(channels.transpose(1, 2))
        frames = self.masked(projected[0] if isinstance(projected, tuple) else projected)  # (B, T', D)
        with padding_zeroed([self.body.encoder.pos_conv_embed.conv], lengths):
            return self.body.encoder(frames, attention_mask=frame_mask(lengths, frames.size(1)))[0]


def _normalised_over_time(channels: Tensor, lengths: Tensor, norm: nn.GroupNorm) -> Tensor:
    """Applies a group norm with one channel (B, C, T) in each group, and leaves padding out of its means."""
    if len(channels) == 1 and not torch.jit.is_tracing() and channels.size(2) == lengths[0]:
        return norm(channels)
    weights = (frame_mask(lengths, channels.size(2)) / lengths[:, None])[:, :, None]  # (B, T, 1)
    with full_precision(channels.device):
        centred = channels.float() - channels.float() @ weights
        scale = norm.weight[:, None] * ((centred * centred) @ weights + norm.eps).rsqrt()
        return centred * scale + norm.bias[:, None]
