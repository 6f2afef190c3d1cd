"""`ballast import`: makes a Ballast model of a published one, and checks that both give the same output."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from ballast.config.schema import FeatureConfig, ModelConfig, TextConfig, TokenConfig
from ballast.data.front_ends.base import front_end_for
from ballast.errors import InputError, some_of
from ballast.models.acoustic import AcousticModel
from ballast.models.published.encoder import PublishedEncoder
from ballast.models.published.library import config_of, import_transformers
from ballast.models.saved import SavedModel, reference_output
from ballast.models.spec import PUBLISHED, ModelSpec
from ballast.pretrained.source import Source
from ballast.pretrained.tokens import Vocabulary, read_vocabulary
from ballast.storage.files import check_apart, check_kind, check_replaceable
from ballast.text.lang import Lang

_NOT_ARCHITECTURE = ("_name_or_path", "auto_map", "dtype", "torch_dtype", "gradient_checkpointing")
_MAY_BE_MISSING = ("masked_spec_embed", "num_batches_tracked")  # only training uses them
_NEVER = -30.0  # the bias of a token that the source has no output for
_TOLERANCE = 0.01  # of a log probability, relative to 1 plus its size
_TRIAL_SECONDS = 2  # an even number of w2v-BERT's frames, as the library lets its padding reach the output
_LONG_SECONDS = 20.0  # of the windows in which long audio is transcribed


@dataclass(frozen=True)
class _Original:
    """A published model as `transformers` runs it."""

    model: Any
    extractor: Any
    kind: type[PublishedEncoder]
    missing: list[str]  # the weights that its files lack

    @property
    def body_name(self) -> str:
        return self.kind.body_name or self.model.base_model_prefix

    @property
    def has_head(self) -> bool:
        return f"{self.kind.head_name}.weight" not in self.missing

    @torch.no_grad()
    def logits(self, samples: np.ndarray) -> Tensor:
        inputs = self.extractor(samples, sampling_rate=self.extractor.sampling_rate, return_tensors="pt")
        return self.model(**inputs).logits[0]


def import_model(name: str, out: Path, adapter: str | None = None) -> str:
    """Writes the model `name`, on the hub or in a folder, to the model folder `out`. Returns an account.

    `adapter` is the language of one of MMS's adapters.
    """
    check_replaceable(out)
    check_kind(out, "model")
    source = Source.find(name)
    check_apart(source.folder, out)
    architecture = {k: v for k, v in source.settings("config.json").items() if k not in _NOT_ARCHITECTURE}
    class_name = _class_for(source, architecture)
    with _naming_bad_numbers(source, architecture):
        model_config = ModelConfig.model_validate(
            {"class": class_name, "options": {"architecture": architecture}}
        )
        original = _load(source, architecture, class_name, adapter)
    if original.has_head:
        config = original.model.config
        vocabulary = read_vocabulary(source, config.vocab_size, config.pad_token_id, adapter)
    else:
        vocabulary = Vocabulary(Lang(TokenConfig(kind="char"), [], TextConfig()), {})
    features, lang = _features_of(original), vocabulary.lang
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # so that the same source always gives the same model
        model = ModelSpec(model_config, front_end_for(features), len(lang.tokens)).build()
    fresh = _transfer(source, original, model, vocabulary)
    origin = {"name": source.name, "revision": source.revision, "adapter": adapter}
    saved = SavedModel(model.state_dict(), model_config, features, lang, False, _LONG_SECONDS, source=origin)
    saved.save(out)

    size = sum(weight.numel() for weight in model.parameters()) / 1e6
    revision = f" at {source.revision[:7]}" if source.revision else ""
    notes = [f"{out}: {source.name}{revision}, {size:.1f}M parameters"]
    if original.has_head:
        notes.append(f"{len(lang.tokens)} {lang.config.kind} tokens")
    else:
        notes.append("it has no CTC head, so it must be fine-tuned before it can transcribe")
    if fresh:
        notes.append(f"afresh, as the source lacks them: {some_of(fresh)}")
    return "; ".join([*notes, "it reproduces the output of transformers."])


def _class_for(source: Source, architecture: dict[str, Any]) -> str:
    if "model_type" not in architecture:
        raise InputError(f"{source.name} has no config.json with a model_type; name a model of transformers.")
    classes = {kind: name for name, encoder in PUBLISHED.items() for kind in encoder.model_types}
    if (kind := architecture["model_type"]) not in classes:
        raise InputError(f"{source.name} is of the type {kind}, and Ballast takes only {', '.join(classes)}.")
    return classes[kind]


@contextmanager
def _naming_bad_numbers(source: Source, architecture: dict[str, Any]) -> Iterator[None]:
    """If the library fails, names any setting that should be a number and is none.

    It looks only then, since sound files have null for numbers that they do not use.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each version of the library has errors of its own
        defaults = config_of({"model_type": architecture["model_type"]}).to_dict()
        bad = [
            f"{json.dumps(value)} for {key}"
            for key, value in architecture.items()
            if (kind := type(defaults.get(key))) in (int, float)
            and not (type(value) in (int, kind) and math.isfinite(value))
        ]
        if not bad:
            raise
        raise InputError(
            f"{source.folder / 'config.json'} has {some_of(bad)}; "
            "write numbers without quotes, and whole ones without a point."
        ) from error


def _load(source: Source, architecture: dict[str, Any], class_name: str, adapter: str | None) -> _Original:
    transformers, config = import_transformers(), config_of(architecture)
    preprocessing = source.settings("preprocessor_config.json")
    preprocessing = preprocessing or source.settings("processor_config.json").get("feature_extractor", {})
    if not preprocessing:
        raise InputError(
            f"{source.name} has no preprocessor_config.json, which gives the rate and the normalisation of "
            "its audio; copy that of the model from which it was trained."
        )
    config.vocab_size = config.vocab_size or 2  # a bare encoder may state none
    is_safe = source.fetch_weights(adapter)
    try:
        model, report = transformers.MODEL_FOR_CTC_MAPPING[type(config)].from_pretrained(
            source.folder, config=config, use_safetensors=is_safe, output_loading_info=True
        )
        if adapter:
            model.config._name_or_path = str(source.folder)
            model.load_adapter(adapter, use_safetensors=True)
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"cannot load the weights of {source.name} ({cause}); copy it again.") from None
    extractor = getattr(transformers, PUBLISHED[class_name].extractor_name).from_dict(preprocessing)
    missing = [key for key in report["missing_keys"] if not adapter or "adapter_layer" not in key]
    return _Original(model.float().eval(), extractor, PUBLISHED[class_name], sorted(missing))


def _features_of(original: _Original) -> FeatureConfig:
    extractor, kind = original.extractor, original.kind.input_kinds[0]
    if kind != "waveform":
        return FeatureConfig(kind=kind, sample_rate=extractor.sampling_rate, num_bins=extractor.feature_size)
    kind = "waveform" if extractor.do_normalize else "raw_waveform"
    return FeatureConfig(kind=kind, sample_rate=extractor.sampling_rate)


@torch.no_grad()
def _transfer(source: Source, original: _Original, model: AcousticModel, vocabulary: Vocabulary) -> list[str]:
    """Copies the weights, and checks the output. Returns the names of those that start afresh."""
    prefix = f"{original.body_name}."
    missing = [name.removeprefix(prefix) for name in original.missing if name.startswith(prefix)]
    if needed := [name for name in missing if not name.endswith(_MAY_BE_MISSING)]:
        raise InputError(f"the files of {source.name} lack {some_of(needed)}; check its config.json.")
    front_end, head = model.front_end, original.model.get_submodule(original.kind.head_name)
    rate = front_end.config.sample_rate
    samples = np.random.default_rng(0).normal(0, 0.1, _TRIAL_SECONDS * rate).astype(np.float32)
    rows, tokens, output = vocabulary.rows, vocabulary.lang.tokens, model.network.output
    if not rows:  # the bodies are compared through the new output layer
        original.model.add_module(original.kind.head_name, output)
        rows = {token: label for label, token in enumerate(tokens)}
    else:
        output.weight.zero_()
        output.bias.fill_(_NEVER)
        for token, row in rows.items():
            label = tokens.index(token)
            output.weight[label], output.bias[label] = head.weight[row].flatten(), head.bias[row]
    expected = original.logits(samples)[:, list(rows.values())].log_softmax(-1)

    body = original.model.get_submodule(original.body_name)
    original.kind.adapt(body)
    weights = {name: weight for name, weight in body.state_dict().items() if name not in missing}
    fresh = model.network.body.load_state_dict(weights, strict=False).missing_keys
    found = reference_output(model, torch.from_numpy(front_end(samples, rate)))
    found = found[:, [tokens.index(token) for token in rows]].log_softmax(-1)
    # The library may give a last frame for its own padding.
    is_as_long = len(expected) - len(found) in (0, 1)
    if not (is_as_long and torch.allclose(found, expected[: len(found)], _TOLERANCE, _TOLERANCE)):
        raise InputError(
            f"Ballast does not reproduce the output of {source.name}: its weights are not finite, or it has "
            "settings that Ballast does not follow. Nothing was written."
        )
    return list(fresh)
