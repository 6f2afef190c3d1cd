"""The data that a run trains on, checked against its configuration and its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ballast.audit.alignment import find_unalignable
from ballast.config.schema import Config
from ballast.criteria.base import Criterion
from ballast.data.audio import FRAMES_PER_SECOND
from ballast.data.features import Example, read_feature_set
from ballast.data.findings import Finding
from ballast.data.noise import NoiseMixer
from ballast.data.statistics import read_statistics
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import SavedModel
from ballast.storage import digest_of
from ballast.text.lang import Lang


@dataclass(frozen=True)
class TrainingPaths:
    train: Path
    dev: Path
    lang: Path
    exp: Path


@dataclass(frozen=True)
class LabelledSet:
    examples: list[Example]
    targets: list[list[int]]

    def digest(self) -> str:
        rows = zip(self.examples, self.targets, strict=True)
        return digest_of((example.id, example.frames, target) for example, target in rows)


class Inputs:
    def __init__(self, config: Config, paths: TrainingPaths) -> None:
        self.paths, self.lang = paths, Lang.load(paths.lang)
        self.lang.require(config, paths.lang)
        train, dev = read_feature_set(paths.train, stage=4), read_feature_set(paths.dev, stage=4)
        train.require(config.features, paths.train)
        dev.require(config.features.unperturbed(), paths.dev)
        if (train.given, train.config.num_bins) != (dev.given, dev.config.num_bins):
            raise InputError(
                f"{paths.train} and {paths.dev} have different kinds of features; give both the same."
            )
        if train.given and config.augment.noise_dir:
            raise InputError("noise cannot be mixed into another tool's features; unset augment.noise_dir.")
        self.feature_config, self.features_given = train.config, train.given
        self.train, self.dev = self._label(train.examples), self._label(dev.examples)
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
            "training utterances": {"count": len(self.train.examples), "digest": self.train.digest()},
            "dev utterances": {"count": len(self.dev.examples), "digest": self.dev.digest()},
        } | ({"noise files": self.noise.identity()} if self.noise else {})

    def to_save(self, weights: Mapping[str, Tensor], config: Config) -> SavedModel:
        frames = np.percentile([example.frames for example in self.train.examples], 90)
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

    def _label(self, examples: list[Example]) -> LabelledSet:
        return LabelledSet(examples, [self.lang.encode(example.text) for example in examples])


def _keep_alignable(
    data: LabelledSet, model: AcousticModel, criterion: Criterion, name: str
) -> tuple[LabelledSet, list[Finding]]:
    findings = find_unalignable(data.examples, data.targets, model.output_frames, criterion.min_frames)
    dropped = {finding.utt for finding in findings}
    kept = [index for index, example in enumerate(data.examples) if example.id not in dropped]
    if not kept:
        raise InputError(f"this model can align no {name} utterance; lower model.options.subsampling.")
    return LabelledSet(
        [data.examples[index] for index in kept], [data.targets[index] for index in kept]
    ), findings
