"""The data that a run trains on, checked against its configuration and its model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ballast.audit.alignment import find_unalignable
from ballast.audit.clean_origin import find_clean
from ballast.config.files import require_same
from ballast.config.schema import Config
from ballast.criteria.base import Criterion
from ballast.data.batches.noise import NoiseMixer
from ballast.data.corpus.findings import Finding
from ballast.data.features.freshness import feature_changes
from ballast.data.features.index import Index
from ballast.data.features.index_file import read_index
from ballast.data.features.statistics import read_statistics
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import SavedModel
from ballast.storage.files import INFO_FILE, digest_of
from ballast.storage.origins import Change, changes_of
from ballast.text.lang import Lang
from ballast.text.lang_origin import find_lang

# Asking a network file system about millions of files would take longer than all else in a start.
_MOST_RECORDINGS_CHECKED = 5000


@dataclass(frozen=True)
class TrainingPaths:
    """The folders that a run reads, and the one that it writes."""

    train: Path
    dev: Path
    lang: Path
    exp: Path


class Inputs:
    """The tokens, the training and dev sets, their statistics and the noise of a run."""

    def __init__(self, config: Config, paths: TrainingPaths) -> None:
        lang_folder = find_lang(paths.lang, config)
        self.lang = Lang.load(lang_folder)
        self.lang.require(config, lang_folder)
        train_folder, dev_folder = (find_clean(f, config, self.lang) for f in (paths.train, paths.dev))
        self.paths = paths = TrainingPaths(train_folder, dev_folder, lang_folder, paths.exp)
        train, dev = (read_index(folder, paths.lang, self.lang.encode) for folder in (paths.train, paths.dev))
        if not train.given:
            require_same(train.config, config.features, "features", paths.train, stage=2)
        if not dev.given:
            require_same(dev.config, config.features.unperturbed(), "features", paths.dev, stage=2)
        if (train.given, train.config.num_bins) != (dev.given, dev.config.num_bins):
            raise InputError(
                f"{paths.train} and {paths.dev} have different kinds of features; give both the same."
            )
        if train.given and config.augment.noise_dir:
            raise InputError("noise cannot be mixed into another tool's features; unset augment.noise_dir.")
        self.front_end = train.front_end
        self.train, self.dev = train, dev
        self.statistics = read_statistics(paths.train)
        self.noise = NoiseMixer(config.augment, train.front_end) if config.augment.noise_dir else None

    @property
    def chance_loss(self) -> float:
        """The loss per token of a model that knows nothing, which gives the guards their scale."""
        return math.log(len(self.lang.tokens))

    @property
    def epoch_seconds(self) -> float:
        """The audio of an epoch, which has each training utterance at one of its speeds."""
        train = self.train
        return self.front_end.seconds(int(train.frames.mean() * len(np.unique(train.utterance_of))))

    def drop_unalignable(self, model: AcousticModel, criterion: Criterion) -> list[Finding]:
        """Drops what this model cannot align, since stage 4 may have filtered for another model."""
        self.train, train_findings = _keep_alignable(self.train, model, criterion, "training")
        self.dev, dev_findings = _keep_alignable(self.dev, model, criterion, "dev")
        return train_findings + dev_findings

    def changes(self) -> Iterator[Change]:
        """Yields what has changed among the files that the data and the tokens were made from."""
        yield from changes_of(self.paths.lang / INFO_FILE)
        for folder in (self.paths.train, self.paths.dev):
            yield from feature_changes(folder, _MOST_RECORDINGS_CHECKED)

    def identity(self) -> dict[str, Any]:
        """Returns what must stay the same for a run to resume. Paths may change."""
        return {
            "tokens": {"count": len(self.lang.tokens), "digest": digest_of(self.lang.tokens)},
            "training utterances": {"count": len(self.train), "digest": self.train.digest()},
            "dev utterances": {"count": len(self.dev), "digest": self.dev.digest()},
        } | ({"noise files": self.noise.identity()} if self.noise else {})

    def to_save(self, weights: Mapping[str, Tensor], config: Config) -> SavedModel:
        """Returns a model of these weights, with all that it needs to be used alone."""
        frames = np.percentile(self.train.frames, 90)
        seconds = round(float(frames) / self.front_end.frames_per_second, 2)
        return SavedModel(
            weights,
            config.model,
            config.features,
            self.lang,
            self.train.given,
            seconds,
            criterion=config.criterion.class_name,
        )


def _keep_alignable(
    data: Index, model: AcousticModel, criterion: Criterion, name: str
) -> tuple[Index, list[Finding]]:
    needs = np.fromiter(map(criterion.min_frames, data.targets), np.int64)[data.target_of]
    lengths, length_of = np.unique(data.frames, return_inverse=True)
    fits = np.array(model.output_frames(lengths.tolist()))[length_of] >= needs
    if fits.all():
        return data, []
    if not fits.any():
        raise InputError(f"this model can align no {name} utterance; lower model.options.subsampling.")
    short = np.flatnonzero(~fits).tolist()
    examples, targets = list(map(data.example, short)), list(map(data.target, short))
    findings = find_unalignable(examples, targets, model.output_frames, criterion.min_frames)
    return data.subset(np.flatnonzero(fits)), findings
