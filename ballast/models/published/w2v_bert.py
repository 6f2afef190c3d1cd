"""w2v-BERT 2.0."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ballast.models.layers import frame_mask
from ballast.models.published.encoder import PublishedEncoder, convolved, padding_zeroed

_STACKED = 2  # frames of the filterbank


class W2vBert(PublishedEncoder):
    """A Conformer over pairs of filterbank frames, and perhaps strided layers that halve its frame rate."""

    input_kinds = ("seamless",)
    model_types = ("wav2vec2-bert",)
    extractor_name = "SeamlessM4TFeatureExtractor"

    @classmethod
    def length_rule(cls, input_dim: int, architecture: Any, **_: object) -> Callable[[Tensor], Tensor]:
        return cls.rule_of(architecture)

    @staticmethod
    def frames_of(config: Any, lengths: Tensor) -> Tensor:
        lengths = convolved(lengths, _STACKED, _STACKED)
        for _ in range(config.num_adapter_layers if config.add_adapter else 0):
            lengths = _shortened(config, lengths)
        return lengths

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        body, (batch, length, bins) = self.body, features.shape
        pairs = features[:, : length - length % _STACKED].reshape(batch, -1, _STACKED * bins)
        lengths = convolved(lengths, _STACKED, _STACKED)
        mask = frame_mask(lengths, pairs.size(1)).long()
        frames = body.encoder(self.masked(body.feature_projection(pairs)[0]), attention_mask=mask)[0]
        if body.intermediate_ffn is not None:
            frames = frames + 0.5 * body.intermediate_ffn(frames)
        if body.adapter is None:
            return frames
        if body.adapter.proj is not None:
            frames = body.adapter.proj_layer_norm(body.adapter.proj(frames))
        for layer in body.adapter.layers:
            with padding_zeroed([layer.residual_conv, layer.self_attn_conv], lengths):
                lengths = _shortened(self._config, lengths)
                frames = layer(frames, attention_mask=mask, sub_sampled_lengths=lengths)
        return frames


def _shortened(config: Any, lengths: Tensor) -> Tensor:
    return convolved(lengths, config.adapter_kernel_size, config.adapter_stride, config.adapter_stride // 2)
