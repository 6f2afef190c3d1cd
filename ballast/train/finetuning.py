"""--init: starts a model from the weights, buffers and feature statistics of a trained one."""

from ballast.config.files import differences
from ballast.config.schema import Config
from ballast.errors import InputError, some_of
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import SavedModel
from ballast.text.lang import Lang


def initialise_from(source: SavedModel, model: AcousticModel, config: Config, lang: Lang) -> str:
    """Copies every tensor that fits, and returns an account of the rest."""
    if changed := differences(source.feature_config, config.features.model_input(), "features."):
        raise InputError(
            f"the --init model uses other features ({'; '.join(changed.values())}); set them as they were."
        )
    tensors = model.state_dict()
    # Any class can be asked which tensors have a row per token: those that grow with the vocabulary.
    grown = AcousticModel(config.model, config.features.num_bins, len(lang.tokens) + 1).state_dict()
    old_labels = {token: label for label, token in enumerate(source.lang.tokens)}
    known = {label: old_labels[token] for label, token in enumerate(lang.tokens) if token in old_labels}
    loaded = set()
    for name, tensor in tensors.items():
        if (old := source.weights.get(name)) is None:
            continue
        if grown[name].shape == tensor.shape or source.lang.tokens == lang.tokens:
            if old.shape == tensor.shape:
                tensor.copy_(old)
                loaded.add(name)
        elif len(tensor) == len(lang.tokens) and old.shape == (len(old_labels), *tensor.shape[1:]):
            tensor[list(known)] = old[list(known.values())]
            loaded.add(name)

    fresh, unused = sorted(tensors.keys() - loaded), sorted(source.weights.keys() - loaded)
    if 2 * sum(tensors[name].numel() for name in fresh) > sum(tensor.numel() for tensor in tensors.values()):
        changed = differences(source.model_config, config.model, "model.")
        raise InputError(
            f"most of the --init model does not fit ({some_of(changed.values()) or some_of(fresh)}); "
            "set model.class and model.options as they were."
        )
    notes = [f"loaded {len(loaded)} of {len(tensors)} tensors"]
    if new_tokens := len(lang.tokens) - len(known):
        notes.append(f"the outputs of {new_tokens} new tokens start afresh")
    notes += [
        f"{what}: {', '.join(names)}" for what, names in (("afresh", fresh), ("unused", unused)) if names
    ]
    return "; ".join(notes)
