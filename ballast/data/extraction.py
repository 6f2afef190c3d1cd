"""Stage 2 in three moves: plan the jobs, run each one anywhere, and collect their tables."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np

from ballast.config.schema import FeatureConfig
from ballast.data.directory import Utterance, read_data_dir
from ballast.data.features import FEATURES_INFO, Example, FeatureSet, add_feature_tables, write_feature_set
from ballast.errors import InputError, some_of, warn
from ballast.storage import INFO_FILE, digest_of, read_info, replace_folder, write_info, write_lines


class Extraction:
    """The features of the data directory `data`, with their archives in `store`."""

    def __init__(self, data: Path, store: Path) -> None:
        self._data = data
        self._store = store
        self._utterances = read_data_dir(data)

    def plan(self, config: FeatureConfig, jobs: int) -> int:
        """Returns how many jobs to run: none if the audio and the settings are as they were."""
        _check_ids(self._utterances, config.speeds)
        stamp = digest_of([config.to_dict(), *map(_identify_audio, self._utterances)])[:12]
        if (self._store / INFO_FILE).exists():
            old = self._read_plan()
            if old["stamp"] == stamp and all(self._is_done(old, job) for job in range(1, old["jobs"] + 1)):
                return 0
        self._withdraw_features()
        jobs = min(jobs, len(self._utterances))
        with replace_folder(self._store) as draft:
            write_info(draft / INFO_FILE, "feature-jobs", stamp=stamp, jobs=jobs, config=config.to_dict())
        return jobs

    def run_job(self, job: int) -> None:
        """`job` counts from 1. An utterance that fails is recorded, and the others go on."""
        # lhotse and torch take seconds to import, and only the jobs need them.
        from ballast.compat import share_cores
        from ballast.data.audio import BadAudio, Filterbank, read_audio

        plan = self._read_plan()
        share_cores(plan["jobs"])
        config = FeatureConfig.model_validate(plan["config"])
        filterbank, archive = Filterbank(config), self._archive(plan, job)
        stored: dict[str, tuple[int, int]] = {}  # offset and frames
        failed: dict[str, str] = {}
        with archive.open("wb") as file:
            for utterance in self._utterances[job - 1 :: plan["jobs"]]:
                try:
                    samples, rate = read_audio(utterance.audio)
                    versions = {speed: filterbank(samples, rate, speed) for speed in config.speeds}
                    if not all(len(matrix) for matrix in versions.values()):
                        raise BadAudio(f"{utterance.audio} lasts only {1000 * len(samples) / rate:.0f} ms.")
                    if not all(np.isfinite(matrix).all() for matrix in versions.values()):
                        raise BadAudio(f"{utterance.audio} has samples so large that its features overflow.")
                except BadAudio as error:
                    failed[utterance.id] = str(error)
                    continue
                for speed, matrix in versions.items():
                    utt = _at_speed(utterance.id, speed)
                    stored[utt] = (file.tell() + len(f"{utt} ".encode()), len(matrix))
                    kaldiio.save_ark(file, {utt: matrix})
            result = {"stored": stored, "failed": failed, "bytes": file.tell()}
        write_lines(archive.with_suffix(".json"), [json.dumps(result)])

    def collect(self, perturbed: Path | None) -> FeatureSet:
        """Writes the data directory's feats.scp, and all speeds as the data directory `perturbed`."""
        plan = self._read_plan()
        config = FeatureConfig.model_validate(plan["config"])
        stored: dict[str, tuple[str, int]] = {}  # location and frames
        failed: dict[str, str] = {}
        for job in range(1, plan["jobs"] + 1):
            if not self._is_done(plan, job):
                raise InputError(f"feature job {job} of {self._data} did not finish; run stage 2 again.")
            archive = self._archive(plan, job).absolute()
            result = json.loads(archive.with_suffix(".json").read_bytes())
            stored |= {utt: (f"{archive}:{at}", frames) for utt, (at, frames) in result["stored"].items()}
            failed |= result["failed"]
        failed = dict(sorted(failed.items()))
        if not stored:
            raise InputError(f"no audio of {self._data} could be used: {next(iter(failed.values()))}")
        if failed:
            warn(f"no features for {some_of(failed)}; {self._data / FEATURES_INFO} says why.")
        examples = [
            Example(utt, item.id, _at_speed(item.speaker, speed), item.text, *stored[utt])
            for item in self._utterances
            for speed in config.speeds
            if (utt := _at_speed(item.id, speed)) in stored
        ]
        originals = FeatureSet(config.unperturbed(), [e for e in examples if e.id == e.original], failed)
        self._withdraw_features()
        add_feature_tables(self._data, originals)
        if perturbed is not None:
            with replace_folder(perturbed) as draft:
                write_feature_set(draft, FeatureSet(config, examples, failed))
        return originals

    def _read_plan(self) -> dict[str, Any]:
        return read_info(self._store / INFO_FILE, "feature-jobs", f"delete {self._store} and run stage 2")

    def _archive(self, plan: dict[str, Any], job: int) -> Path:
        # Other contents get another name, so a stale feats.scp cannot point into the wrong matrix.
        return self._store / f"{plan['stamp']}.{job}-of-{plan['jobs']}.ark"

    def _is_done(self, plan: dict[str, Any], job: int) -> bool:
        archive = self._archive(plan, job)
        result = archive.with_suffix(".json")
        if not (archive.exists() and result.exists()):
            return False
        return bool(json.loads(result.read_bytes())["bytes"] == archive.stat().st_size)

    def _withdraw_features(self) -> None:
        """Makes the stage look unfinished. A feats.scp from another tool is kept, as Kaldi does."""
        table = self._data / "feats.scp"
        if table.exists() and not (self._data / FEATURES_INFO).exists():
            backup = self._data / ".backup" / table.name
            backup.parent.mkdir(exist_ok=True)
            if not backup.exists():
                shutil.copy(table, backup)
        table.unlink(missing_ok=True)
        (self._data / FEATURES_INFO).unlink(missing_ok=True)


def _at_speed(name: str, speed: float) -> str:
    return name if speed == 1.0 else f"sp{speed}-{name}"  # Kaldi's naming


def _check_ids(utterances: Sequence[Utterance], speeds: Sequence[float]) -> None:
    ids = {utterance.id for utterance in utterances}
    if clashes := ids & {_at_speed(utt, speed) for utt in ids for speed in speeds if speed != 1.0}:
        raise InputError(
            f"the data is already speed-perturbed ({some_of(sorted(clashes))}); set features.speeds=[1.0]."
        )


def _identify_audio(utterance: Utterance) -> tuple[object, ...]:
    try:
        status = utterance.audio.stat()
    except OSError:
        return utterance.id, str(utterance.audio)
    return utterance.id, str(utterance.audio), status.st_size, status.st_mtime_ns
