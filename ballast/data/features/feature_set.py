"""A data directory with features: stored ones, or the means to compute them on the fly."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ballast.config.files import require_same
from ballast.config.schema import FeatureConfig
from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.directory import read_data_dir, write_speakers, write_utterances
from ballast.data.corpus.matrices import archive_of, archives_of, read_matrix
from ballast.data.corpus.tables import read_table, read_transcripts, write_table
from ballast.data.corpus.utterances import Utterance
from ballast.data.front_ends.base import FrontEnd, front_end_for
from ballast.data.retries import StillAway, read_patiently
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE, LineReader, read_info, read_lines, write_info
from ballast.storage.origins import follow, read_origin

FEATURES_INFO = "feats.json"
ORIGINALS = "originals"
_AWAY = "run the same command once it is back, or run again with --stage 2"
_PATIENCE_AT_START_SECONDS = 2.0  # short, since the usual cause is then a work directory that has moved


@dataclass(frozen=True, slots=True)
class OnTheFly:
    """The audio and settings from which features are computed on each read, when none are stored."""

    utterance: Utterance
    config: FeatureConfig


@dataclass(frozen=True, slots=True)
class Example:
    """An utterance at one speed."""

    id: str
    original: str  # the id at speed 1.0
    speaker: str
    text: str
    location: str | OnTheFly  # a string is an entry of feats.scp
    frames: int

    @property
    def speed(self) -> float:
        return 1.0 if self.id == self.original else float(self.id.removeprefix("sp").partition("-")[0])


@dataclass(frozen=True)
class FeatureSet:
    """The examples of a data directory, their feature settings, and the utterances without features."""

    config: FeatureConfig
    examples: list[Example]  # sorted by id
    failed: Mapping[str, str]  # id -> why it has no features
    given: bool = False  # another tool made them, so only `config.num_bins` means anything

    @property
    def front_end(self) -> FrontEnd:
        return front_end_for(self.config, self.given)

    @property
    def hours(self) -> float:
        return self.front_end.seconds(sum(example.frames for example in self.examples)) / 3600

    def require(self, wanted: FeatureConfig, folder: Path) -> None:
        """Raises `InputError` if Ballast made the features with settings other than `wanted`."""
        if not self.given:
            require_same(self.config, wanted, "features", folder, stage=2)


def at_speed(name: str, speed: float) -> str:
    """Returns the id of an utterance or a speaker after speed perturbation."""
    return name if speed == 1.0 else f"sp{speed}-{name}"  # Kaldi's naming


def is_derived(folder: Path) -> bool:
    """Whether a stage made this folder from a data directory, as train_sp and train_clean are made."""
    return (folder / ORIGINALS).is_dir()


def read_originals(folder: Path, lines: LineReader = read_lines) -> dict[str, Utterance]:
    """Returns the utterances that the folder's features were made from, by id."""
    source = folder / ORIGINALS if is_derived(folder) else folder
    return {utterance.id: utterance for utterance in read_data_dir(source, lines).utterances}


def read_feature_info(folder: Path, stage: int) -> dict[str, Any]:
    """Reads the folder's feats.json.

    `stage` is the stage that writes this folder. The error message names it if the file is missing.
    """
    fix = f"run stage {stage} first (--stage {stage})"
    return {"given": False} | read_info(folder / FEATURES_INFO, "features", fix)


def read_feature_settings(folder: Path, stage: int) -> FeatureSet:
    """Reads a feature set without its examples."""
    info = read_feature_info(folder, stage)
    return FeatureSet(FeatureConfig.model_validate(info["config"]), [], info["failed"], info["given"])


def require_archives(folder: Path, archives: Iterable[Path]) -> None:
    """Raises `InputError` if an archive that the folder's feats.scp points to is missing."""
    for archive in archives:
        try:
            read_patiently(archive.stat, archive, _AWAY, _PATIENCE_AT_START_SECONDS)
        except StillAway:
            fix = "run again with --stage 4" if _was_superseded(folder, archive) else _AWAY
            raise InputError(f"{folder}/feats.scp points to {archive}, which is gone; {fix}.") from None


def _was_superseded(folder: Path, archive: Path) -> bool:
    """Whether stage 4 made `folder`, and stage 2 has since put the features in another archive."""
    origin = read_origin(folder / INFO_FILE)
    if not (origin and origin.lang and origin.data):
        return False
    table = follow(folder, origin.data) / "feats.scp"
    return table.exists() and f" {archive}:".encode() not in table.read_bytes()


def read_feature_set(folder: Path, stage: int, lines: LineReader = read_lines) -> FeatureSet:
    """Reads a data directory with features. `stage` is the stage that writes it, for error messages."""
    settings = read_feature_settings(folder, stage)
    config, listed = settings.config, read_transcripts(folder / "text", lines)
    texts = {utt: text for utt, text in listed.items() if utt not in settings.failed}
    frames, speakers, stored = (
        read_table(folder / name, lines) if (folder / name).exists() else {}
        for name in ("utt2num_frames", "utt2spk", "feats.scp")
    )
    # A utt2uniq that Kaldi wrote need not describe speed perturbation, so only Ballast's own is read.
    originals = read_table(folder / "utt2uniq", lines) if is_derived(folder) else {}
    locations: Mapping[str, str | OnTheFly] = stored
    if config.storage == "none":
        plans = {utt: OnTheFly(utterance, config) for utt, utterance in read_originals(folder, lines).items()}
        locations = {utt: plans[key] for utt in texts if (key := originals.get(utt, utt)) in plans}
    require_archives(folder, archives_of(stored[utt] for utt in texts if utt in stored))
    examples = []
    for utt in sorted(texts):
        if utt not in locations or not frames.get(utt, "").isdecimal():
            raise InputError(
                f"{utt} is in {folder}/text but has no features; run again with --stage {stage}."
            )
        original, speaker = originals.get(utt, utt), speakers.get(utt, utt)
        examples.append(Example(utt, original, speaker, texts[utt], locations[utt], int(frames[utt])))
    return replace(settings, examples=examples)


def add_feature_tables(folder: Path, features: FeatureSet) -> None:
    """Writes the feature tables into a data directory that already has its transcripts.

    `FEATURES_INFO` is written last, and marks the features as complete.
    """
    if features.config.storage != "none" and not (folder / "feats.scp").exists():
        write_table(folder / "feats.scp", {example.id: example.location for example in features.examples})
    write_table(folder / "utt2num_frames", {example.id: example.frames for example in features.examples})
    fields = {"config": features.config.to_stored(), "failed": features.failed, "given": features.given}
    write_info(folder / FEATURES_INFO, "features", **fields)


def write_feature_set(folder: Path, features: FeatureSet, originals: Iterable[Utterance]) -> None:
    """Writes a feature set into an empty folder, as a data directory.

    Perturbed audio is never stored, so the tables of the original audio go in a subfolder.
    """
    write_table(folder / "text", {example.id: example.text for example in features.examples})
    write_table(folder / "utt2uniq", {example.id: example.original for example in features.examples})
    write_speakers(folder, {example.id: example.speaker for example in features.examples})
    (folder / ORIGINALS).mkdir()
    write_utterances(folder / ORIGINALS, originals)
    add_feature_tables(folder, features)
    write_info(folder / INFO_FILE, "data")


def load_features(example: Example) -> np.ndarray:
    """Reads or computes an example's features (T, F). The array may be read-only.

    It waits for an archive or a recording that is away; `take_retries` tells of that afterwards.
    """
    if isinstance(example.location, str):
        return read_patiently(partial(read_matrix, example.location), archive_of(example.location), _AWAY)
    utterance = example.location.utterance
    assert utterance.audio is not None, "stage 2 has read it"
    audio = read_patiently(partial(read_audio, utterance.audio, utterance.segment), utterance.audio, _AWAY)
    features = front_end_for(example.location.config)(audio.samples, audio.rate, example.speed)
    if len(features) != example.frames:
        raise InputError(f"the audio of {utterance.id} has changed since stage 2; run again with --stage 2.")
    return features
