"""Tiny random models of each published architecture, saved as their authors save them."""

import json
import shutil

import pytest
import torch

from ballast.models.published.library import import_transformers
from ballast.pretrained.importing import import_model
from ballast.pretrained.settings import write_settings

# As in many checkpoints, blank is not the first token, and <s> and </s> have no output.
VOCAB = {token: row for row, token in enumerate([*"LOW|MIDHG'", "[UNK]", "[PAD]"])}
_SIZE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
_TOKENS = {"vocab_size": len(VOCAB), "pad_token_id": VOCAB["[PAD]"]}
_WAVEFORM = _SIZE | _TOKENS | {"conv_dim": [16] * 3, "conv_kernel": [40, 8, 4], "conv_stride": [20, 4, 2]}
_WAVEFORM |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
_STABLE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
_BERT = _SIZE | _TOKENS | {"output_hidden_size": 32, "conv_depthwise_kernel_size": 5}
_PIECES = ["<unk>", "▁l", "ow", "▁low", "▁m", "id", "▁", *"lowmidhg"]
ARCHITECTURES = {
    "wav2vec2": ("wav2vec2", _WAVEFORM),
    "mms": ("wav2vec2", _WAVEFORM | _STABLE | {"adapter_attn_dim": 4}),
    "hubert": ("hubert", _WAVEFORM | {"feat_proj_layer_norm": False}),
    "wavlm": ("wavlm", _WAVEFORM),
    "w2v-bert": ("wav2vec2-bert", _BERT),
    "w2v-bert-strided": ("wav2vec2-bert", _BERT | {"add_adapter": True, "num_adapter_layers": 2}),
    "parakeet": (
        "parakeet_ctc",
        {
            "encoder_config": _SIZE | {"subsampling_conv_channels": 8, "num_key_value_heads": 2},
            "vocab_size": len(_PIECES) + 1,
            "pad_token_id": len(_PIECES),
        },
    ),
}


def publish(name, folder, has_head=True):
    """Saves a model in `folder`, and returns it with its feature extractor."""
    transformers, (kind, settings) = import_transformers(), ARCHITECTURES[name]
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {kind}")
    torch.manual_seed(0)
    model = transformers.AutoModelForCTC.from_config(transformers.AutoConfig.for_model(kind, **settings))
    with torch.no_grad():  # so that no layer is nearly the identity, as it is after the library's start
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    (model if has_head else model.base_model).save_pretrained(folder)
    if kind == "parakeet_ctc":
        extractor = transformers.ParakeetFeatureExtractor()
        vocab = {piece: row for row, piece in enumerate(_PIECES)}
        (folder / "tokenizer.json").write_text(json.dumps({"model": {"type": "BPE", "vocab": vocab}}))
    elif kind == "wav2vec2-bert":
        extractor = transformers.SeamlessM4TFeatureExtractor()
    else:
        extractor = transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000, do_normalize=name != "wavlm")
    extractor.save_pretrained(folder)
    if has_head and kind != "parakeet_ctc":
        (folder / "vocab.json").write_text(json.dumps(VOCAB))
        names = {"unk_token": "[UNK]", "pad_token": "[PAD]"}
        transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), **names).save_pretrained(folder)
    return model.eval(), extractor


def prepare(recipe, name, overrides=""):
    """Imports a tiny model, and takes the recipe through stage 4 with the settings that suit it."""
    publish(name, recipe.root / "source")
    import_model(str(recipe.root / "source"), init := recipe.root / "init")
    shutil.copy(
        write_settings(init, recipe.data / "train", recipe.exp, overrides, False), recipe.root / "conf.yaml"
    )
    recipe.run_stages_2_to_4(overrides)
    return init
