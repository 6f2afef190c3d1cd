"""A data directory with features: feats.scp and its companions, and the matrices that it points to."""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from kaldiio.matio import read_matrix_or_vector

from ballast.config.schema import FeatureConfig
from ballast.data.directory import write_speakers
from ballast.data.tables import read_table, read_transcripts, write_table
from ballast.errors import InputError
from ballast.storage import INFO_FILE, read_info, write_info

FRAMES_PER_SECOND = 100
FEATURES_INFO = "feats.json"


@dataclass(frozen=True, slots=True)
class Example:
    """An utterance at one speed."""

    id: str
    original: str  # the id at speed 1.0
    speaker: str
    text: str
    location: str  # "archive:offset", as in feats.scp
    frames: int


@dataclass(frozen=True)
class FeatureSet:
    config: FeatureConfig
    examples: list[Example]  # sorted by id
    failed: Mapping[str, str]  # id -> why it has no features


def read_feature_set(folder: Path, stage: int) -> FeatureSet:
    """`stage` is the one that writes this folder, for the message if it has not run."""
    fix = f"run again with --stage {stage}"
    info = read_info(folder / FEATURES_INFO, "features", f"run stage {stage} first (--stage {stage})")
    locations, frames = read_table(folder / "feats.scp"), read_table(folder / "utt2num_frames")
    texts = read_transcripts(folder / "text")
    speakers, originals = (
        read_table(folder / name) if (folder / name).exists() else {} for name in ("utt2spk", "utt2uniq")
    )
    for archive in {location.rpartition(":")[0] for location in locations.values()}:
        if not Path(archive).is_file():
            raise InputError(
                f"{folder}/feats.scp points to {archive}, which is gone; run again with --stage 2."
            )
    examples = []
    for utt in sorted(texts.keys() - info["failed"].keys()):
        if utt not in locations or not frames.get(utt, "").isdecimal():
            raise InputError(f"{utt} is in {folder}/text but has no features; {fix}.")
        original, speaker = originals.get(utt, utt), speakers.get(utt, utt)
        examples.append(Example(utt, original, speaker, texts[utt], locations[utt], int(frames[utt])))
    return FeatureSet(FeatureConfig.model_validate(info["config"]), examples, info["failed"])


def add_feature_tables(folder: Path, features: FeatureSet) -> None:
    """Adds features to a directory that has its transcripts. `FEATURES_INFO` comes last, and says 'whole'."""
    write_table(folder / "feats.scp", {example.id: example.location for example in features.examples})
    write_table(folder / "utt2num_frames", {example.id: example.frames for example in features.examples})
    write_info(folder / FEATURES_INFO, "features", config=features.config.to_dict(), failed=features.failed)


def write_feature_set(folder: Path, features: FeatureSet) -> None:
    """Fills an empty folder. It gets no wav.scp, since perturbed audio is never stored."""
    write_table(folder / "text", {example.id: example.text for example in features.examples})
    write_table(folder / "utt2uniq", {example.id: example.original for example in features.examples})
    write_speakers(folder, {example.id: example.speaker for example in features.examples})
    add_feature_tables(folder, features)
    write_info(folder / INFO_FILE, "data")


def read_matrix(path: Path, offset: int = 0) -> np.ndarray:
    # Not kaldiio.load_mat, which would run a path that ends in "|", and unpickle what it finds.
    with path.open("rb") as file:
        file.seek(offset)
        try:
            return read_matrix_or_vector(file)
        except (AssertionError, ValueError, struct.error):
            raise InputError(f"{path} is damaged; delete it and run again with --stage 2.") from None


def load_features(example: Example) -> np.ndarray:
    """Returns (T, F), read-only."""
    archive, _, offset = example.location.rpartition(":")
    return read_matrix(Path(archive), int(offset))


def hours(examples: Iterable[Example]) -> float:
    return sum(example.frames for example in examples) / FRAMES_PER_SECOND / 3600
