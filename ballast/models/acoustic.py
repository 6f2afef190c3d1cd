"""The wrapper in which Ballast handles any model: the front end's normalisation, then the network."""

import fnmatch
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ballast.config.schema import ModelConfig
from ballast.data.features.statistics import FeatureStatistics
from ballast.data.front_ends.base import FrontEnd
from ballast.errors import InputError, suggest
from ballast.models.layers import frame_mask
from ballast.system import compat

_PROBE_SECONDS = 16.8  # its frames are a multiple of every usual subsampling factor


class ModelOutput(NamedTuple):
    """A model's output for a batch."""

    logits: Tensor  # (B, T', V)
    lengths: Tensor  # (B,)
    extras: Mapping[str, Tensor]  # further outputs by name, for loss terms


class AcousticModel(nn.Module):
    """The network that `model.class` names, and the statistics of its input. `ModelSpec` builds it.

    The statistics are buffers, so they travel with the weights wherever those go.
    """

    feature_mean: Tensor
    feature_std: Tensor

    def __init__(self, network: nn.Module, config: ModelConfig, front_end: FrontEnd) -> None:
        super().__init__()
        self.network: Any = network
        self.front_end, self._config = front_end, config
        self._frozen_norms: list[nn.Module] = []
        self._compiled: Callable[..., Any] | None = None
        self._runs_compiled = False
        self.register_buffer("feature_mean", torch.zeros(front_end.dim))
        self.register_buffer("feature_std", torch.ones(front_end.dim))

    def set_statistics(self, statistics: FeatureStatistics) -> None:
        self.feature_mean.copy_(torch.from_numpy(statistics.mean))
        self.feature_std.copy_(torch.from_numpy(statistics.std))

    def select(self, patterns: Sequence[str], key: str) -> tuple[list[Tensor], list[nn.Module]]:
        """Returns the weights that `patterns` name, and the modules with running statistics among them.

        A pattern is the name of a module or a weight, and may have wildcards. `key` is its setting.
        """
        parts: dict[str, Any] = dict(self.network.named_modules()) | dict(self.network.named_parameters())
        weights: list[Tensor] = []
        norms: list[nn.Module] = []
        for pattern in patterns:
            names = fnmatch.filter(parts, pattern.removeprefix("network."))
            if not names:
                hint = suggest(pattern, filter(None, parts))
                raise InputError(f"{key} names {pattern}, which the model lacks; {hint}")
            for part in (parts[name] for name in names):
                if isinstance(part, nn.Module):
                    weights += part.parameters()
                    norms += [m for m in part.modules() if getattr(m, "track_running_stats", False)]
                else:
                    weights.append(part)
        return weights, norms

    def freeze(self, patterns: Sequence[str]) -> None:
        """Keeps the modules and weights of these names as they are, running statistics included."""
        self.set_frozen(*self.select(patterns, "train.freeze"), is_frozen=True)
        if not any(weight.requires_grad for weight in self.parameters()):
            raise InputError("train.freeze leaves nothing to train; name fewer layers.")

    def set_frozen(self, weights: Sequence[Tensor], norms: Sequence[nn.Module], is_frozen: bool) -> None:
        """Freezes weights and running statistics, or undoes an earlier call that froze the same ones."""
        for weight in weights:
            weight.requires_grad_(not is_frozen)
        for norm in norms:  # one that was frozen twice stays frozen until it is thawed twice
            (self._frozen_norms.append if is_frozen else self._frozen_norms.remove)(norm)
        self.train(self.training)

    def train(self, mode: bool = True) -> "AcousticModel":
        super().train(mode)
        for norm in self._frozen_norms:
            norm.eval()
        return self

    def prepare_compiling(self) -> None:
        """Compiles the network's `forward`, and not the module, so that the weights keep their names."""
        self._compiled = compat.compile_per_shape(self.network.forward)

    @contextmanager
    def compiled(self, is_wanted: bool) -> Iterator[None]:
        """Within this block, runs the compiled network if `is_wanted` and if there is one."""
        self._runs_compiled = is_wanted
        try:
            yield
        finally:
            self._runs_compiled = False

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.network.output_lengths(lengths)

    def output_frames(self, frames: Sequence[int]) -> list[int]:
        """Returns `output_lengths` for a list of plain integers."""
        return self.output_lengths(torch.tensor(frames, dtype=torch.long)).tolist()

    @property
    def subsampling(self) -> float:
        """The input frames per output frame: a whole number, or a fraction if the model upsamples."""
        frames = self.front_end.frames(_PROBE_SECONDS)
        shorter, longer = self.output_frames([frames, 2 * frames])
        ratio = frames / max(1, longer - shorter)
        return ratio if ratio < 1 else round(ratio)

    @property
    def frame_seconds(self) -> float:
        """The time from one output frame to the next."""
        return self.subsampling / self.front_end.frames_per_second

    def typical_input(self, *shape: int) -> Tensor:
        """Returns noise (*shape, F) at the level of the training features, and the same on every call."""
        noise = torch.randn(*shape, self.front_end.dim, generator=torch.Generator().manual_seed(0))
        return self.feature_mean + self.feature_std * noise

    def forward(self, features: Tensor, lengths: Tensor) -> ModelOutput:
        """Normalises the front end's features (B, T, F), of `lengths` (B,), and runs the network on them."""
        mask = frame_mask(lengths, features.size(1))[:, :, None]
        features = self.front_end.normalise(features, mask, self.feature_mean, self.feature_std)
        if self._config.subtract_utterance_mean:
            features = (features - features.sum(dim=1, keepdim=True) / lengths[:, None, None]) * mask
        network = self._compiled if self._runs_compiled and self._compiled else self.network
        match network(features, lengths):
            case (logits, output_lengths):
                return ModelOutput(logits, output_lengths, {})
            case (logits, output_lengths, extras) if isinstance(extras, Mapping):
                return ModelOutput(logits, output_lengths, extras)
        raise InputError(
            f"{self._config.class_name}.forward should return a pair, (logits, lengths), "
            "or those and a dict of further outputs."
        )
