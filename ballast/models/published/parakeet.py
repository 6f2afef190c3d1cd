"""Parakeet CTC."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ballast.models.layers import frame_mask
from ballast.models.published.encoder import PublishedEncoder, convolved


class Parakeet(PublishedEncoder):
    """A Fast Conformer. It has no masks of its own, as `augment` masks its input."""

    input_kinds = ("nemo",)
    model_types = ("parakeet_ctc",)
    extractor_name = "ParakeetFeatureExtractor"
    body_name, head_name, blocks_name = "encoder", "ctc_head", "layers"

    @classmethod
    def length_rule(cls, input_dim: int, architecture: Any, **_: object) -> Callable[[Tensor], Tensor]:
        return cls.rule_of(architecture)

    @staticmethod
    def encoder_config(config: Any) -> Any:
        return config.encoder_config

    @staticmethod
    def frames_of(config: Any, lengths: Tensor) -> Tensor:
        kernel, stride = config.subsampling_conv_kernel_size, config.subsampling_conv_stride
        for _ in range(config.subsampling_factor.bit_length() - 1):
            lengths = convolved(lengths, kernel, stride, (kernel - 1) // 2)
        return lengths

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.body(features, attention_mask=frame_mask(lengths, features.size(1)))[0]
