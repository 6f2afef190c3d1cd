"""--init: starts a model from the weights, buffers and feature statistics of a trained one."""

import math
from dataclasses import dataclass, replace

from ballast.config.files import differences
from ballast.config.schema import Config
from ballast.errors import InputError, some_of
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import SavedModel, reference_output
from ballast.models.spec import ModelSpec
from ballast.storage.events import Details
from ballast.text.lang import Lang

_TOLERANCE = 2e-3  # other processors and versions of torch round differently
_NAMED = 12  # tensors in the message; the event has them all


@dataclass(frozen=True)
class LoadReport:
    """What `--init` loaded and what it did not, for the `init` event."""

    message: str
    details: Details


def initialise_from(source: SavedModel, model: AcousticModel, config: Config, lang: Lang) -> LoadReport:
    """Copies every tensor that fits, checks the result, and gives an account of the rest."""
    if changed := differences(source.feature_config, config.features.model_input(), "features."):
        raise InputError(
            f"the --init model uses other features ({'; '.join(changed.values())}); set them as they were."
        )
    old_labels = {token: label for label, token in enumerate(source.lang.tokens)}
    known = {label: old_labels[token] for label, token in enumerate(lang.tokens) if token in old_labels}
    outputs = known
    if (source.criterion, config.criterion.class_name) != ("ctc", "ctc"):  # an output need not be a token
        if (source.criterion, source.lang.tokens) != (config.criterion.class_name, lang.tokens):
            raise InputError(
                f"the --init model has other tokens or another criterion ({source.criterion}), and only "
                "CTC's outputs can be matched by token; set criterion.class and the tokens as they were."
            )
        outputs = {row: row for row in range(source.spec.output_size)}
    spec = ModelSpec.of(config, len(lang.tokens), model.front_end)
    tensors, loaded = model.state_dict(), _copy_tensors(source, model, spec, lang, known)
    fresh, unused = sorted(tensors.keys() - loaded), sorted(source.weights.keys() - loaded)
    changes = list(differences(source.model_config, config.model, "model.").values())
    if 2 * sum(tensors[name].numel() for name in fresh) > sum(tensor.numel() for tensor in tensors.values()):
        raise InputError(
            f"most of the --init model does not fit ({some_of(changes) or some_of(fresh)}); "
            "set model.class and model.options as they were."
        )

    notes = [f"loaded {len(loaded)} of {len(tensors)} tensors"]
    if new_tokens := [token for token in lang.tokens if token not in old_labels]:
        notes.append(f"the outputs of {len(new_tokens)} new tokens start afresh ({some_of(new_tokens)})")
    notes += [
        f"{what}: {some_of(names, _NAMED)}"
        for what, names in (("afresh", fresh), ("unused", unused))
        if names
    ]
    reproduced = source.reference is not None and _deviation(source, model, outputs) <= _TOLERANCE
    if source.reference is None:
        notes.append("it has no stored output to check the load against")
    elif reproduced:
        notes.append("it reproduces the stored output")
    else:
        if source.lang.tokens != lang.tokens:
            changes.append("the tokens have changed")
        _require_faithful_source(source, is_changed=bool(changes))
        notes.append(f"the source reproduces its stored output; this model differs, since {some_of(changes)}")
    return LoadReport(
        "; ".join(notes),
        Details(not_loaded=fresh, unused=unused, new_tokens=new_tokens, reproduced=reproduced),
    )


def _copy_tensors(
    source: SavedModel, model: AcousticModel, spec: ModelSpec, lang: Lang, known: dict[int, int]
) -> set[str]:
    """Copies the tensors that fit, and returns their names.

    `known` maps the model's labels to the source's.
    """
    # Any class can be asked which tensors have a row per token: those that grow with the vocabulary.
    grown = replace(spec, vocab_size=spec.vocab_size + 1).build().state_dict()
    loaded = set()
    for name, tensor in model.state_dict().items():
        if (old := source.weights.get(name)) is None:
            continue
        if grown[name].shape == tensor.shape or source.lang.tokens == lang.tokens:
            if old.shape == tensor.shape:
                tensor.copy_(old)
                loaded.add(name)
        elif len(tensor) == len(lang.tokens) and old.shape == (len(source.lang.tokens), *tensor.shape[1:]):
            tensor[list(known)] = old[list(known.values())]
            loaded.add(name)
    return loaded


def _require_faithful_source(source: SavedModel, is_changed: bool) -> None:
    """Refuses, unless the model was changed on purpose and its source still gives the stored output."""
    same_labels = {label: label for label in range(source.spec.output_size)}
    if not (is_changed and _deviation(source, source.build(), same_labels) <= _TOLERANCE):
        raise InputError(
            "the --init model does not reproduce the output stored with it: its weights are damaged, or its "
            "class has changed or keeps state outside its state_dict; restore them as they were."
        )


def _deviation(source: SavedModel, model: AcousticModel, labels: dict[int, int]) -> float:
    """Returns the largest relative difference from the stored log probabilities, over the shared labels."""
    assert source.reference is not None
    logits, stored = reference_output(model, source.reference["features"]), source.reference["logits"]
    if len(logits) != len(stored):
        return math.inf
    # Normalised over the shared tokens, since a model may normalise over all of its own.
    mine, theirs = logits[:, list(labels)].log_softmax(-1), stored[:, list(labels.values())].log_softmax(-1)
    return ((mine - theirs).abs() / (1 + theirs.abs())).masked_fill(mine == theirs, 0).max().item()
