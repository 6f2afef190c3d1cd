"""A fine-tuned published model as a folder that the pipeline of `transformers` loads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ballast.errors import InputError
from ballast.models.published.encoder import PublishedEncoder
from ballast.models.published.library import config_of, import_transformers
from ballast.models.published.lora import merge_lora
from ballast.models.saved import SavedModel
from ballast.models.spec import PUBLISHED
from ballast.storage.files import INFO_FILE, check_apart, check_kind, replace_folder, write_info, write_lines
from ballast.text.lang import BLANK, BLANK_ID, SPACE, UNKNOWN, WORD_START, Lang


def export_to_transformers(folder: Path, out: Path) -> None:
    """Writes the model in `folder` to `out`, with a tokenizer and a feature extractor."""
    check_kind(out, "transformers")
    check_apart(folder, out)
    saved = SavedModel.load(folder)
    saved.require_ctc("transformers")
    if (kind := PUBLISHED.get(saved.model_config.class_name)) is None:
        raise InputError(f"transformers has no {saved.model_config.class_name}; export this model as ONNX.")
    if saved.lang.config.kind == "phone" or saved.model_config.subtract_utterance_mean:
        raise InputError("transformers has neither a lexicon nor subtract_utterance_mean; export it as ONNX.")
    model, features = _library_model(saved, kind), saved.feature_config
    settings: dict[str, Any] = {"feature_size": saved.front_end.dim, "sampling_rate": features.sample_rate}
    if "waveform" in kind.input_kinds:
        settings |= {"do_normalize": features.kind == "waveform", "return_attention_mask": True}
    with replace_folder(out) as draft:
        model.save_pretrained(draft)
        getattr(import_transformers(), kind.extractor_name)(**settings).save_pretrained(draft)
        _write_tokenizer(saved.lang, draft)
        write_info(draft / INFO_FILE, "transformers")


def _library_model(saved: SavedModel, kind: type[PublishedEncoder]) -> Any:
    options = saved.spec.options
    config = config_of(options["architecture"])
    config.vocab_size, config.pad_token_id = len(saved.lang.tokens), BLANK_ID
    config.tokenizer_class = "Wav2Vec2CTCTokenizer"
    if options["layers"]:
        kind.encoder_config(config).num_hidden_layers = options["layers"]
    model = import_transformers().AutoModelForCTC.from_config(config).float()
    places = {kind.body_name or model.base_model_prefix: "network.body", kind.head_name: "network.output"}
    ours, theirs = merge_lora(dict(saved.weights)), {}
    for name, tensor in model.state_dict().items():
        part, _, rest = name.partition(".")
        theirs[name] = _weight_for(f"{places[part]}.{rest}", ours).reshape(tensor.shape)
    model.load_state_dict(theirs)
    return model


def _weight_for(name: str, weights: Mapping[str, Tensor]) -> Tensor:
    """Returns a stored weight, or a factor of the weight norm that was folded into one."""
    for factor in ("weight_g", "parametrizations.weight.original0"):
        if name.endswith(factor):
            return weights[f"{name.removesuffix(factor)}weight"].square().sum(dim=(0, 1)).sqrt()
    return weights[name.replace("weight_v", "weight").replace("parametrizations.weight.original1", "weight")]


def _write_tokenizer(lang: Lang, folder: Path) -> None:
    """Writes the library's CTC tokenizer. It joins tokens as they are, so a piece carries its own space."""
    delimiter = SPACE if "|" in lang.tokens else "|"
    names = {BLANK: "<pad>", UNKNOWN: UNKNOWN, SPACE: delimiter}
    start = " " if lang.config.kind == "word" else ""
    vocab = {
        names.get(token, start + token.replace(WORD_START, " ")): row for row, token in enumerate(lang.tokens)
    }
    write_lines(folder / "vocab.json", [json.dumps(vocab, ensure_ascii=False)])
    import_transformers().Wav2Vec2CTCTokenizer(
        str(folder / "vocab.json"), bos_token=None, eos_token=None, word_delimiter_token=delimiter
    ).save_pretrained(folder)
