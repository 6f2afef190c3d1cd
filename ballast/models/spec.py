"""Builds every model, and answers questions about a model's shape without building it."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from pydantic import JsonValue, ValidationError
from torch import Tensor, nn

from ballast.config.classes import import_class
from ballast.config.files import describe_bad_value
from ballast.config.schema import Config, ModelConfig
from ballast.criteria.choice import find_criterion_class
from ballast.data.front_ends.base import FrontEnd, front_end_for
from ballast.errors import InputError, suggest
from ballast.models.acoustic import AcousticModel
from ballast.models.basecaller import Basecaller
from ballast.models.blstm import BiLstm
from ballast.models.conformer import Conformer
from ballast.models.conv import ConvModel
from ballast.models.gconv import GatedConvModel
from ballast.models.published.encoder import PublishedEncoder
from ballast.models.published.parakeet import Parakeet
from ballast.models.published.w2v_bert import W2vBert
from ballast.models.published.wav2vec2 import Wav2Vec2
from ballast.models.rnn import DeepRnn

BUILT_IN: dict[str, type[nn.Module]] = {
    "conformer": Conformer,
    "conv": ConvModel,
    "gconv": GatedConvModel,
    "blstm": BiLstm,
    "rnn": DeepRnn,
    "basecaller": Basecaller,
}
# These have no size of their own. `ballast import` gives them one.
PUBLISHED: dict[str, type[PublishedEncoder]] = {
    "wav2vec2": Wav2Vec2,
    "w2v_bert": W2vBert,
    "parakeet": Parakeet,
}
TRIAL_SECONDS = (2.03, 1.5)  # of the utterances on which a model is tried, traced or checked
_USUAL_INPUTS = ("filterbank", "matrices")


@dataclass(frozen=True)
class ModelSpec:
    """All that decides a model's shape: its class and options, its input, and its number of outputs."""

    config: ModelConfig
    front_end: FrontEnd
    vocab_size: int
    criterion: str = "ctc"  # as criterion.class names it; it decides how many scores a frame has

    @classmethod
    def of(cls, config: Config, vocab_size: int, front_end: FrontEnd | None = None) -> "ModelSpec":
        """Returns the spec of the model that `config` names, after checking that it suits `front_end`.

        Without `front_end`, it uses the configured one, or `matrices` if only that suits the model.
        """
        name = config.model.class_name
        kinds = getattr(find_model_class(name), "input_kinds", _USUAL_INPUTS)
        kinds = [kinds] if isinstance(kinds, str) else kinds  # ("waveform") without its comma
        if front_end is None:
            given = config.features.kind not in kinds and "matrices" in kinds
            front_end = front_end_for(config.features, given)
        if front_end.name not in kinds:
            fix = f"set features.kind={kinds[0]}"
            if kinds[0] == "matrices":
                fix = "give it data with a feats.scp and no wav.scp"
            elif not front_end.takes_audio:
                fix = f"give it data with a wav.scp, and {fix}"
            raise InputError(f"{name} takes {' or '.join(kinds)} as its input, not {front_end.name}; {fix}.")
        return cls(config.model, front_end, vocab_size, config.criterion.class_name)

    @property
    def output_size(self) -> int:
        return find_criterion_class(self.criterion).output_size(self.vocab_size)

    @property
    def options(self) -> dict[str, Any]:
        """`model.options`, with the defaults of the class filled in."""
        defaults = {p.name: p.default for p in self._parameters()[2:] if p.default is not p.empty}
        return defaults | self.config.options

    def with_options(self, **options: JsonValue) -> "ModelSpec":
        return replace(self, config=self.config.model_copy(update={"options": self.config.options | options}))

    def build(self) -> AcousticModel:
        """Returns a new model, with weights drawn from torch's global generator."""
        with self._explaining_options():
            network = self._class(self.front_end.dim, self.output_size, **self.config.options)
        return AcousticModel(network, self.config, self.front_end)

    @torch.no_grad()
    def check(self, model: AcousticModel) -> AcousticModel:
        """Runs a model of this spec once, to name a mistake in a user's class before any training."""
        frames, was_training = list(map(self.front_end.frames, TRIAL_SECONDS)), model.training
        output = model.eval()(torch.zeros(2, frames[0], self.front_end.dim), torch.tensor(frames))
        model.train(was_training)
        name, shape, returned = self.config.class_name, tuple(output.logits.shape), output.lengths.tolist()
        claims = {"output_lengths": model.output_frames}
        if self._states_length_rule:
            claims["length_rule"] = self.output_frames
        for method, output_frames in claims.items():
            if (stated := output_frames(frames)) != returned:
                raise InputError(
                    f"for {frames} frames, {name}.forward returns the lengths {returned} "
                    f"but {method} says {stated}; make them agree."
                )
        if len(shape) != 3 or shape[::2] != (2, self.output_size) or shape[1] < returned[0]:
            raise InputError(
                f"{name}.forward returned logits of shape {shape}; "
                f"return (batch, frames, vocab_size), here {(2, returned[0], self.output_size)}."
            )
        return model

    def output_frames(self, frames: Sequence[int]) -> list[int]:
        """Returns how many frames the model makes of inputs of these lengths."""
        return self.length_rule(torch.tensor(frames, dtype=torch.long)).tolist()

    @cached_property
    def length_rule(self) -> Callable[[Tensor], Tensor]:
        """The map from input lengths to output lengths.

        If the class has no `length_rule` of its own, a model is built to get it.
        """
        if not self._states_length_rule:
            return self.check(self.build()).output_lengths
        with self._explaining_options():
            return self._class.length_rule(self.front_end.dim, **self.options)

    @property
    def _class(self) -> Any:
        return find_model_class(self.config.class_name)

    @property
    def _states_length_rule(self) -> bool:
        return "length_rule" in vars(self._class)  # an inherited one may not hold for a subclass

    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self._class).parameters.values())

    @contextmanager
    def _explaining_options(self) -> Iterator[None]:
        """Refuses unknown options, and turns the class's complaints about the others into a message."""
        name, parameters = self.config.class_name, self._parameters()
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            known = [parameter.name for parameter in parameters[2:]]
            for option in self.config.options.keys() - set(known):
                raise InputError(
                    f"model.options.{option} is not an option of {name}; {suggest(option, known)}"
                )
        try:
            yield
        except ValidationError as error:
            raise InputError(f"model.options.{describe_bad_value(error.errors()[0])}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot build {name}: {error}; check model.options.") from None


def find_model_class(name: str) -> type[nn.Module]:
    """Returns the built-in class of that name, or imports a user's."""
    found = import_class("model.class", name, {**BUILT_IN, **PUBLISHED}, nn.Module)
    if not hasattr(found, "output_lengths"):
        raise InputError(f"{name} needs a method output_lengths(lengths), which gives its number of frames.")
    return found
