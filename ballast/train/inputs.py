"""The data that a run trains on, checked against its configuration and its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ballast.audit.alignment import find_unalignable
from ballast.config.files import require_same
from ballast.config.schema import Config
from ballast.criteria.base import Criterion
from ballast.data.batches.noise import NoiseMixer
from ballast.data.corpus.audio import FRAMES_PER_SECOND
from ballast.data.corpus.findings import Finding
from ballast.data.features.index import Index, read_index
from ballast.data.features.statistics import read_statistics
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import SavedModel
from ballast.storage.files import digest_of
from ballast.text.lang import Lang


@dataclass(frozen=True)
class TrainingPaths:
    train: Path
    dev: Path
    lang: Path
    exp: Path


class Inputs:
    def __init__(self, config: Config, paths: TrainingPaths) -> None:
        self.paths, self.lang = paths, Lang.load(paths.lang)
        self.lang.require(config, paths.lang)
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
        self.feature_config, self.features_given = train.config, train.given
        self.train, self.dev = train, dev
        self.statistics = read_statistics(paths.train)
        self.noise = NoiseMixer(config.augment, train.config) if config.augment.noise_dir else None

    def drop_unalignable(self, model: AcousticModel, criterion: Criterion) -> list[Finding]:
        """Stage 4 may have filtered for another model, with less subsampling."""
        self.train, train_findings = _keep_alignable(self.train, model, criterion, "training")
        self.dev, dev_findings = _keep_alignable(self.dev, model, criterion, "dev")
        return train_findings + dev_findings

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to resume. Paths may change."""
        return {
            "tokens": {"count": len(self.lang.tokens), "digest": digest_of(self.lang.tokens)},
            "training utterances": {"count": len(self.train), "digest": self.train.digest()},
            "dev utterances": {"count": len(self.dev), "digest": self.dev.digest()},
        } | ({"noise files": self.noise.identity()} if self.noise else {})

    def to_save(self, weights: Mapping[str, Tensor], config: Config) -> SavedModel:
        frames = np.percentile(self.train.frames, 90)
        seconds = round(float(frames) / FRAMES_PER_SECOND, 2)
        return SavedModel(
            weights,
            config.model,
            config.features,
            self.lang,
            self.features_given,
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
