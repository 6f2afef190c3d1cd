"""The data that a run trains on, checked against its configuration and its model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ballast.audit.alignment import find_unalignable
from ballast.audit.findings import Finding
from ballast.config.files import require_same
from ballast.config.schema import Config, FeatureConfig
from ballast.data.features import Example, read_feature_set
from ballast.data.statistics import read_statistics
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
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
        self.lang = Lang.load(paths.lang)
        require_same(self.lang.config, config.tokens, "tokens", paths.lang, stage=3)
        self.train = self._read(paths.train, config.features)
        self.dev = self._read(paths.dev, config.features.unperturbed())
        self.statistics = read_statistics(paths.train)

    def drop_unalignable(self, model: AcousticModel) -> list[Finding]:
        """Stage 4 may have filtered for another model, with less subsampling."""
        self.train, train_findings = _keep_alignable(self.train, model, "training")
        self.dev, dev_findings = _keep_alignable(self.dev, model, "dev")
        return train_findings + dev_findings

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to resume. Paths may change."""
        return {
            "tokens": {"count": len(self.lang.tokens), "digest": digest_of(self.lang.tokens)},
            "training utterances": {"count": len(self.train.examples), "digest": self.train.digest()},
            "dev utterances": {"count": len(self.dev.examples), "digest": self.dev.digest()},
        }

    def _read(self, folder: Path, wanted: FeatureConfig) -> LabelledSet:
        features = read_feature_set(folder, stage=4)
        require_same(features.config, wanted, "features", folder, stage=2)
        return LabelledSet(
            features.examples, [self.lang.encode(example.text) for example in features.examples]
        )


def _keep_alignable(data: LabelledSet, model: AcousticModel, name: str) -> tuple[LabelledSet, list[Finding]]:
    findings = find_unalignable(data.examples, data.targets, model.output_lengths)
    dropped = {finding.utt for finding in findings}
    kept = [index for index, example in enumerate(data.examples) if example.id not in dropped]
    if not kept:
        raise InputError(f"this model can align no {name} utterance; lower model.options.subsampling.")
    return LabelledSet(
        [data.examples[index] for index in kept], [data.targets[index] for index in kept]
    ), findings
