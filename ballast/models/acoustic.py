"""Builds the model that the configuration names, behind its feature normalisation."""

import fnmatch
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from ballast import compat
from ballast.config.classes import import_class
from ballast.config.files import describe_bad_value
from ballast.config.schema import ModelConfig
from ballast.data.features.statistics import FeatureStatistics
from ballast.errors import InputError, suggest
from ballast.models.basecaller import Basecaller
from ballast.models.blstm import BiLstm
from ballast.models.conformer import Conformer
from ballast.models.conv import ConvModel
from ballast.models.layers import frame_mask
from ballast.models.rnn import DeepRnn

BUILT_IN: dict[str, type[nn.Module]] = {
    "conformer": Conformer,
    "conv": ConvModel,
    "blstm": BiLstm,
    "rnn": DeepRnn,
    "basecaller": Basecaller,
}


class AcousticModel(nn.Module):
    """The statistics are buffers, so they travel with the weights wherever those go."""

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, config: ModelConfig, input_dim: int, vocab_size: int) -> None:
        super().__init__()
        self.network: Any = _build_network(config, input_dim, vocab_size)
        self._config = config
        self._vocab_size = vocab_size
        self._frozen_norms: list[nn.Module] = []
        self._compiled: Callable[..., Any] | None = None
        self._runs_compiled = False
        self.register_buffer("feature_mean", torch.zeros(input_dim))
        self.register_buffer("feature_std", torch.ones(input_dim))

    def set_statistics(self, statistics: FeatureStatistics) -> None:
        self.feature_mean.copy_(torch.from_numpy(statistics.mean))
        self.feature_std.copy_(torch.from_numpy(statistics.std))

    def freeze(self, patterns: Sequence[str]) -> None:
        """Keeps the modules and weights of these names as they are, running statistics included."""
        parts: dict[str, Any] = dict(self.network.named_modules()) | dict(self.network.named_parameters())
        for pattern in patterns:
            names = fnmatch.filter(parts, pattern.removeprefix("network."))
            if not names:
                hint = suggest(pattern, filter(None, parts))
                raise InputError(f"train.freeze names {pattern}, which the model lacks; {hint}")
            for part in (parts[name] for name in names):
                part.requires_grad_(False)
                if isinstance(part, nn.Module):
                    self._frozen_norms += [
                        m for m in part.modules() if getattr(m, "track_running_stats", False)
                    ]
        if not any(weight.requires_grad for weight in self.parameters()):
            raise InputError("train.freeze leaves nothing to train; name fewer layers.")

    def train(self, mode: bool = True) -> "AcousticModel":
        super().train(mode)
        for norm in self._frozen_norms:
            norm.eval()
        return self

    def prepare_compiling(self) -> None:
        """Of a function, so that the weights keep their names."""
        self._compiled = compat.compile_per_shape(self.network.forward)

    @contextmanager
    def compiled(self, is_wanted: bool) -> Iterator[None]:
        self._runs_compiled = is_wanted
        try:
            yield
        finally:
            self._runs_compiled = False

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.network.output_lengths(lengths)

    def output_frames(self, frames: Sequence[int]) -> list[int]:
        return self.output_lengths(torch.tensor(frames, dtype=torch.long)).tolist()

    def stride(self) -> int:
        """Feature frames for each frame of the output."""
        shorter, longer = self.output_frames([1680, 2 * 1680])  # which all usual strides divide
        return max(1, round(1680 / max(1, longer - shorter)))

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """features (B, T, F), lengths (B,) -> logits (B, T', V), lengths (B,)."""
        mask = frame_mask(lengths, features.size(1))[:, :, None]
        features = (features - self.feature_mean) / self.feature_std * mask
        if self._config.subtract_utterance_mean:
            features = (features - features.sum(dim=1, keepdim=True) / lengths[:, None, None]) * mask
        return (self._compiled if self._runs_compiled and self._compiled else self.network)(features, lengths)

    @torch.no_grad()
    def check_interface(self) -> None:
        """Tries the model once, so that a mistake in a user's class is named before any training."""
        lengths, was_training = torch.tensor([203, 150]), self.training
        output = self.eval()(torch.zeros(2, 203, len(self.feature_mean)), lengths)
        self.train(was_training)
        name, stated = self._config.class_name, self.output_lengths(lengths).tolist()
        if not (isinstance(output, tuple | list) and len(output) == 2):
            raise InputError(f"{name}.forward should return a pair, (logits, lengths).")
        shape, returned = tuple(output[0].shape), output[1].tolist()
        if returned != stated:
            raise InputError(
                f"for {lengths.tolist()} frames, {name}.forward returns the lengths {returned} "
                f"but output_lengths says {stated}; make them agree."
            )
        if len(shape) != 3 or shape[::2] != (2, self._vocab_size) or shape[1] < stated[0]:
            raise InputError(
                f"{name}.forward returned logits of shape {shape}; "
                f"return (batch, frames, vocab_size), here {(2, stated[0], self._vocab_size)}."
            )


def option_value(config: ModelConfig, name: str) -> object:
    """The value that the class is built with, or None if it has no such option."""
    parameter = inspect.signature(find_model_class(config.class_name)).parameters.get(name)
    return config.options.get(name, parameter and parameter.default)


def _build_network(config: ModelConfig, input_dim: int, vocab_size: int) -> nn.Module:
    name = config.class_name
    network_class = find_model_class(name)
    parameters = list(inspect.signature(network_class).parameters.values())
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        known = [parameter.name for parameter in parameters[2:]]
        for option in config.options.keys() - set(known):
            raise InputError(f"model.options.{option} is not an option of {name}; {suggest(option, known)}")
    try:
        return network_class(input_dim, vocab_size, **config.options)
    except ValidationError as error:
        raise InputError(f"model.options.{describe_bad_value(error.errors()[0])}") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot build {name}: {error}; check model.options.") from None


def find_model_class(name: str) -> type[nn.Module]:
    found = import_class("model.class", name, BUILT_IN, nn.Module)
    if not hasattr(found, "output_lengths"):
        raise InputError(f"{name} needs a method output_lengths(lengths), which gives its number of frames.")
    return found
