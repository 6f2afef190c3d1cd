"""Chooses the configuration with which a recipe fine-tunes a published model, if the user names none."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

from ballast.config.files import format_config, load_config
from ballast.config.schema import Config, FeatureConfig, TextConfig
from ballast.data.corpus.tables import read_table, read_transcripts
from ballast.data.front_ends.base import front_end_for
from ballast.errors import some_of, warn
from ballast.models.published.rates import SAFE_RATE, body_share
from ballast.storage.files import INFO_FILE, read_info, write_lines
from ballast.system.processor import cpu_has_bf16
from ballast.text.lang import Lang

SETTINGS_FILE = "fine_tuning.yaml"
# What stays frozen: the convolutional front end, and statistics that small batches would spoil.
_FROZEN = {
    "wav2vec2": ["body.feature_extractor"],
    "w2v_bert": [],
    "parakeet": ["body.subsampling", "body.layers.*.conv.norm"],
}
_MOST_UNKNOWN = 0.001  # of the tokens, such as a stray digit, for which the model's own are still kept
_SAMPLE = 20_000  # transcripts
# For an hour of data. On a CPU of two cores, either takes about half an hour.
_GPU_HOURS_HEARD, _CPU_HOURS_HEARD, _BF16_CPU_HOURS_HEARD = 100, 1.5, 3.5
_LONGER_FOR_NEW_TOKENS = 2  # which mean another language, or a bare encoder
_MOST_EPOCHS = 200


def write_settings(init: Path, train: Path, exp: Path, overrides: str, has_gpu: bool) -> Path | None:
    """Writes a YAML file into `exp`, and returns it; or None if `init` is no published model.

    It fits the data directory `train` as far as stages 1 and 2 have written that.
    """
    info = read_info(init / INFO_FILE, "model", "give --init a model such as exp/ctc/final")
    if (class_name := info["model"]["class"]) not in _FROZEN:
        return None
    features, wishes = FeatureConfig.model_validate(info["features"]), load_config(None, overrides)
    on_gpu = has_gpu if wishes.train.device == "auto" else wishes.train.device == "cuda"
    is_waveform, path = class_name == "wav2vec2", exp / SETTINGS_FILE
    masks = {} if class_name == "parakeet" else {"time_mask_share": 0.1, "channel_mask_share": 0.05}
    options = masks | info["model"]["options"]
    in_bf16 = not on_gpu and cpu_has_bf16() and wishes.train.precision in ("auto", "bf16")
    heard = _GPU_HOURS_HEARD if on_gpu else _BF16_CPU_HOURS_HEARD if in_bf16 else _CPU_HOURS_HEARD
    tokens_and_text = _tokens_and_text(init, train, path)
    if "source" not in tokens_and_text["tokens"]:
        heard *= _LONGER_FOR_NEW_TOKENS
        if not on_gpu:  # such a run is short of steps, and dropout's random numbers take a tenth of its time
            options = {"dropout": 0.0} | options
    share = body_share((options | wishes.model.options).get("train_only", "all"))
    tree = {
        "features": features.to_dict()
        | {"speeds": [0.9, 1.0, 1.1], "storage": "none" if is_waveform else "plain"},
        **tokens_and_text,
        "model": info["model"] | {"options": options},
        "optim": {
            "lr": SAFE_RATE,
            "warmup_share": 0.1,
            "decay": "linear",
            # The output layer learns first, so that its errors do not wreck the encoder.
            "groups": [{"names": ["body"], "lr_scale": share, "start_share": 0.1}],
        },
        "train": {
            "epochs": _epochs(train, front_end_for(features).frames_per_second, heard),
            "precision": "bf16" if in_bf16 else "auto",
            "batch_seconds": 64 if on_gpu else 12,
            "fit_batch": on_gpu,
            "dev_seconds": 1800 if on_gpu else 60,
            "combine_last": 1,
            "freeze": _FROZEN[class_name],
        },
        "parallel": {"method": "mean"},  # orthogonalising this many weights would cost as much as a step
    }
    exp.mkdir(parents=True, exist_ok=True)
    write_lines(path, format_config(Config.model_validate(tree)).splitlines())
    return path


def _tokens_and_text(init: Path, train: Path, settings: Path) -> dict[str, Any]:
    """Keeps the model's tokens if they cover the transcripts, and else has stage 3 learn characters."""
    lang = Lang.load(init / "lang", "import the model again")
    if len(lang.tokens) <= 2:
        return {"tokens": {"kind": "char"}, "text": TextConfig(case="lower", punctuation="remove").to_dict()}
    given = read_transcripts(train / "text").values() if (train / "text").is_file() else ()
    texts = [lang.normalise(text) for text in islice(given, 0, None, max(1, len(given) // _SAMPLE))]
    unknown = [unit for text in texts for unit in lang.unknown_units(text)]
    if len(unknown) <= _MOST_UNKNOWN * sum(len(lang.encode(text)) for text in texts):
        return {"tokens": {"source": str(init.absolute())}, "text": lang.text.to_dict()}
    if not settings.exists() or load_config(settings).tokens.source:  # it is news
        warn(
            f"the model's tokens lack {some_of(dict.fromkeys(unknown), 8)}, so stage 3 learns the characters "
            "of your text; those that the model has keep their outputs."
        )
    return {"tokens": {"kind": "char"}, "text": lang.text.to_dict()}


def _epochs(train: Path, frames_per_second: int, heard: float) -> int:
    """Returns a length of run that grows with the root of the data's, and is `heard` hours for one."""
    table = train / "utt2num_frames"
    frames = sum(map(int, read_table(table).values())) if table.is_file() else 0
    hours = frames / frames_per_second / 3600 or 1
    return min(_MOST_EPOCHS, max(1, round(heard / math.sqrt(hours))))
