"""What all published encoders share: their options, their masks and their output layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, validate_call
from torch import Tensor, nn

from ballast.models.layers import Dropout, frame_mask, output_layer
from ballast.models.published.library import config_of, import_transformers
from ballast.models.published.lora import add_lora
from ballast.models.published.rates import SAFE_RATE, body_share

MaskShare = Annotated[float, Field(ge=0, lt=1)]
_TIME_SPAN, _CHANNEL_SPAN = 10, 64  # of a mask, as wav2vec2 was fine-tuned


class PublishedEncoder(nn.Module, ABC):
    """An encoder of `transformers` as `body`, and a linear `output`. `architecture` is its config.json.

    Unlike the library's own model, it gives an utterance the same output in any batch, and draws its masks
    from torch's generator, which the trainer seeds for each batch.
    """

    input_kinds: ClassVar[tuple[str, ...]]
    model_types: ClassVar[tuple[str, ...]]  # as config.json has them
    extractor_name: ClassVar[str]  # the library's class that makes its input
    body_name: ClassVar[str | None] = None  # in the library's CTC model; by default its base_model_prefix
    head_name: ClassVar[str] = "lm_head"
    blocks_name: ClassVar[str] = "encoder.layers"  # within the body

    @validate_call
    def __init__(
        self,
        input_dim: int,
        vocab_size: int,
        architecture: dict[str, Any],
        layers: PositiveInt | None = None,
        dropout: Dropout | None = None,
        layer_drop: Dropout = 0.0,
        time_mask_share: MaskShare = 0.0,
        channel_mask_share: MaskShare = 0.0,
        gradient_checkpointing: bool = False,
        train_only: Literal["all", "lora", "adapters"] = "all",
        lora_rank: PositiveInt = 16,
    ) -> None:
        super().__init__()
        self._time_mask_share, self._channel_mask_share = time_mask_share, channel_mask_share
        self._config = config = self.encoder_config(config_of(architecture))
        if layers and layers > config.num_hidden_layers:
            raise ValueError(f"it has {config.num_hidden_layers} layers, and cannot keep {layers}")
        config.num_hidden_layers, config.layerdrop = layers or config.num_hidden_layers, layer_drop
        config.mask_time_prob = 0.05  # or the library would leave out the vector that fills a mask
        for key in vars(config) if dropout is not None else ():
            if key.endswith("dropout") and getattr(config, key):
                setattr(config, key, dropout)
        self.body = import_transformers().AutoModel.from_config(config).float()
        self.adapt(self.body)
        for module in self.body.modules():
            if isinstance(module, nn.LayerNorm | nn.GroupNorm):
                module.register_forward_pre_hook(_in_full_precision)
        self.dropout = nn.Dropout(getattr(config, "final_dropout", 0.0))
        width = config.output_hidden_size if getattr(config, "add_adapter", False) else config.hidden_size
        self.output = output_layer(width, vocab_size)
        if gradient_checkpointing:
            self.body.gradient_checkpointing_enable({"use_reentrant": False})
        if train_only != "all":
            self._train_only(train_only, lora_rank)
        # By module. The guards fall back on these when a higher rate does damage.
        self.safe_rates = {"body": SAFE_RATE * body_share(train_only), "output": SAFE_RATE}

    @staticmethod
    def encoder_config(config: Any) -> Any:
        """Returns the part of the library's configuration that describes the body."""
        return config

    @staticmethod
    def adapt(body: Any) -> None:
        """Changes the library's body, in place, to the form in which Ballast stores it."""

    @staticmethod
    @abstractmethod
    def frames_of(config: Any, lengths: Tensor) -> Tensor:
        """Returns the numbers of output frames. `config` is that of the body."""

    @abstractmethod
    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        """Returns the body's output (B, T', D)."""

    @classmethod
    def rule_of(cls, architecture: dict[str, Any]) -> Callable[[Tensor], Tensor]:
        return partial(cls.frames_of, cls.encoder_config(config_of(architecture)))

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.frames_of(self._config, lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.output(self.dropout(self.encode(features, lengths))), self.output_lengths(lengths)

    def masked(self, frames: Tensor) -> Tensor:
        """In training, fills spans of frames (B, T, D) with the learned vector, and zeroes some channels."""
        batch, length, width = frames.shape
        if self.training and self._time_mask_share:
            spans = _draw_spans(batch, length, _TIME_SPAN, self._time_mask_share, frames.device)
            frames = torch.where(spans[:, :, None], self.body.masked_spec_embed.to(frames.dtype), frames)
        if self.training and self._channel_mask_share:
            spans = _draw_spans(batch, width, _CHANNEL_SPAN, self._channel_mask_share, frames.device)
            frames = frames.masked_fill(spans[:, None], 0)
        return frames

    def _train_only(self, what: str, lora_rank: int) -> None:
        self.body.requires_grad_(False)
        if what == "lora":
            add_lora(self.body.get_submodule(self.blocks_name), lora_rank)
            return
        adapters = [module for name, module in self.body.named_modules() if name.endswith(".adapter_layer")]
        if not adapters:
            raise ValueError("only MMS has adapters, and train_only=lora suits any model")
        nn.ModuleList(adapters).requires_grad_(True)


@contextmanager
def padding_zeroed(convolutions: Sequence[nn.Module], lengths: Tensor) -> Iterator[None]:
    """Within the block, zeroes the padding of the input (B, C, T) of these modules."""

    def zero(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return inputs[0] * frame_mask(lengths, inputs[0].size(2))[:, None]

    with ExitStack() as hooks:
        for convolution in convolutions:
            hooks.enter_context(convolution.register_forward_pre_hook(zero))
        yield


def convolved(lengths: Tensor, kernel: int, stride: int, padding: int = 0) -> Tensor:
    """Returns the lengths after a convolution, which are 0 for an input shorter than its kernel."""
    return torch.div((lengths + 2 * padding - kernel + stride).clamp_min(0), stride, rounding_mode="floor")


def _in_full_precision(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Does for a norm what autocast does on a GPU. On a CPU, torch 1.13 refuses it a bf16 input."""
    return inputs[0].float()


def _draw_spans(batch: int, size: int, span: int, share: float, device: torch.device) -> Tensor:
    """Returns a mask (batch, size) of spans that may overlap, and that cover `share` of it on average."""
    starts = torch.rand(batch, 1, size + span - 1, device=device) < 1 - (1 - share) ** (1 / span)
    return F.max_pool1d(starts.float(), span, stride=1)[:, 0].bool()
