"""The wav2vec2 family: wav2vec2 itself, XLS-R and MMS, and HuBERT and WavLM."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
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
        channels = features[:, :, 0][:, None]  # (B, 1, T); a transpose would leave a slow layout
        for layer in self.body.feature_extractor.conv_layers:
            lengths = convolved(lengths, layer.conv.kernel_size[0], layer.conv.stride[0])
            if isinstance(norm := getattr(layer, "layer_norm", None), nn.GroupNorm):
                channels = layer.activation(_convolved_and_normalised(channels, lengths, layer.conv, norm))
            else:
                channels = layer(channels)
        projected = self.body.feature_projection(channels.transpose(1, 2))
        frames = self.masked(projected[0] if isinstance(projected, tuple) else projected)  # (B, T', D)
        with padding_zeroed([self.body.encoder.pos_conv_embed.conv], lengths):
            return self.body.encoder(frames, attention_mask=frame_mask(lengths, frames.size(1)))[0]


def _convolved_and_normalised(
    samples: Tensor, lengths: Tensor, conv: nn.Conv1d, norm: nn.GroupNorm
) -> Tensor:
    """Convolves samples (B, 1, T), and normalises each channel over its first `lengths` frames.

    A channel's mean and variance follow from those of the windows of K samples. So the norm becomes part of
    the kernel, which is cheaper than a pass over all channels, and leaves the padding out.
    """
    with full_precision(samples.device):
        kernels = conv.weight[:, 0]  # (C, K); a bias would go with the mean
        picks = torch.eye(conv.kernel_size[0], device=samples.device)[:, None]
        windows = F.conv1d(samples.float(), picks, stride=conv.stride).double()  # (B, K, T')
        shares = frame_mask(lengths, windows.size(2))[:, None].double() / lengths[:, None, None]
        centred = windows - (windows * shares).sum(dim=2, keepdim=True)
        # In double precision, as a high-pass kernel's variance is a small difference of large terms.
        variances = (kernels.double() @ (centred * shares @ centred.transpose(1, 2)) * kernels).sum(dim=2)
        scaled = kernels * (norm.weight * (variances.float() + norm.eps).rsqrt())[:, :, None]  # (B, C, K)
        return torch.baddbmm(norm.bias[:, None], scaled, centred.float())
