"""Stage 2, feature extraction, in three steps: plan the jobs, run each one, and collect their tables."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from ballast.config.schema import FeatureConfig
from ballast.data.corpus import checksums
from ballast.data.corpus.audio import Audio, forget_last_command
from ballast.data.corpus.bad_audio import NO_DECODER
from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.inspection import (
    MEASUREMENTS_FILE,
    Measurement,
    drop_odd_dimensions,
    in_reading_order,
    inspect,
    read_measurements,
    write_measurements,
)
from ballast.data.corpus.matrices import ArchiveWriter, archive_of, archives_of, write_archive
from ballast.data.corpus.parts import own_lines
from ballast.data.corpus.utterances import Command, Utterance
from ballast.data.features.all_speeds import write_all_speeds
from ballast.data.features.feature_set import (
    FEATURES_INFO,
    Example,
    FeatureSet,
    OnTheFly,
    add_feature_tables,
    at_speed,
)
from ballast.data.features.freshness import (
    FINGERPRINTS_FILE,
    derived_origin,
    features_origin,
    files_of,
    fingerprint_lines,
)
from ballast.data.features.progress import counted
from ballast.data.front_ends.base import front_end_for
from ballast.errors import InputError, some_of, warn
from ballast.storage.files import (
    INFO_FILE,
    digest_of,
    read_info,
    replace_folder,
    write_bytes,
    write_info,
    write_lines,
)
from ballast.storage.origins import add_origin

_KALDI_AUTOMATIC_COMPRESSION = 1  # a byte a value, but for matrices of eight rows or fewer
_FINGERPRINTS_SUFFIX = ".fingerprints"


class Extraction:
    """The feature extraction for the data directory `data`, which keeps its archives in `store`.

    If the directory has only feats.scp, those features are checked and then used where they are.
    """

    def __init__(self, data: Path, store: Path) -> None:
        self._data = data
        self._store = store
        self._corpus = read_data_dir(data)
        self._given = not (data / "wav.scp").exists()

    def plan(self, config: FeatureConfig, jobs: int) -> int:
        """Plans the jobs and returns how many to run, which is 0 if the features are up to date.

        It reads the archives that exist, and has only the damaged ones made again.
        """
        utterances = self._corpus.utterances
        config = FeatureConfig(speeds=(1.0,)) if self._given else config
        if not (self._given or front_end_for(config).takes_audio):
            raise InputError(
                f"features.kind={config.kind} takes a feats.scp, but {self._data} has audio; "
                "remove its wav.scp, or set another kind."
            )
        _check_ids(utterances, config.speeds)
        stamp = self._stamp(config)
        may_have_changed = any(isinstance(utterance.audio, Command) for utterance in utterances)
        may_have_changed |= self._lacked_a_decoder()
        # Given features cannot be made again, but the jobs can leave out those that have been damaged.
        given = archives_of(utterance.features for utterance in utterances if utterance.features)
        checked = (
            archive for archive in given if archive.is_file() and checksums.checksums_file(archive).exists()
        )
        may_have_changed |= not all(map(checksums.is_sound, checked))
        if (self._store / INFO_FILE).exists() and not may_have_changed:
            old = self._read_plan()
            if old["stamp"] == stamp and all(self._is_done(old, job) for job in range(1, old["jobs"] + 1)):
                return self._plan_repairs(old)
        self._withdraw_features()
        jobs = min(jobs, len(utterances))
        with replace_folder(self._store) as draft:
            write_info(draft / INFO_FILE, "feature-jobs", stamp=stamp, jobs=jobs, config=config.to_stored())
        return jobs

    def _lacked_a_decoder(self) -> bool:
        path = self._data / MEASUREMENTS_FILE
        return path.exists() and any(f'"reason": "{NO_DECODER}"' in line for line in own_lines(path))

    def run_job(self, job: int) -> None:
        """Checks one job's share of the utterances, and computes their features.

        `job` counts from 1. An utterance that fails is recorded, and the others go on.
        """
        from ballast.system import devices, memory  # only the jobs need torch

        plan = self._read_plan()
        if job > plan["jobs"] or self._is_done(plan, job):  # only another data directory needs this job
            return
        devices.share_cores(plan["jobs"])
        memory.keep_freed_memory()
        forget_last_command()
        config, archive = FeatureConfig.model_validate(plan["config"]), self._archive(plan, job)
        share, seen = self._share(plan, job)
        stored: dict[str, tuple[int, int]] = {}  # offset and frames
        measurements, fingerprints = [], list[str]()
        with write_archive(archive) as writer:
            for utterance in counted(share, len(self._corpus.utterances), self._store, job):
                fingerprints += fingerprint_lines([utterance], seen)
                measurement, audio = inspect(utterance, config.sample_rate)
                measurements.append(measurement)
                if audio:
                    stored |= _store_speeds(audio, config, measurement, writer)
        result = {"stored": stored, "bytes": writer.edges[-1]}
        write_lines(archive.with_suffix(_FINGERPRINTS_SUFFIX), fingerprints)
        write_measurements(archive.with_suffix(".jsonl"), measurements)
        write_lines(archive.with_suffix(".json"), [json.dumps(result)])

    def collect(self, perturbed: Path | None) -> FeatureSet:
        """Writes the data directory's feature tables from the jobs' results, and returns its features.

        If `perturbed` is given, it is written as a data directory with all speeds.
        """
        plan = self._read_plan()
        stored, measurements = self._read_jobs(plan)
        config, origin = FeatureConfig.model_validate(plan["config"]), features_origin(self._data)
        if plan["stamp"] != self._stamp(config):
            raise InputError(f"{self._data} or its audio changed during stage 2; run stage 2 again.")
        if bins := drop_odd_dimensions(measurements):
            config = config.model_copy(update={"num_bins": bins})
        failed = {utt: item.failure.detail for utt, item in measurements.items() if item.failure}
        if len(failed) == len(measurements):
            raise InputError(f"nothing in {self._data} can be used; {min(failed)}: {failed[min(failed)]}.")
        if failed:
            warn(f"no features for {some_of(failed)}; {self._data / FEATURES_INFO} says why.")
        examples, front_end = [], front_end_for(config, self._given)
        for item in self._corpus.utterances:
            for speed in config.speeds if item.id not in failed else ():
                utt = at_speed(item.id, speed)
                entry, frames = stored.get(utt) or (
                    item.features,
                    front_end.frames(measurements[utt].seconds),
                )
                location = OnTheFly(item, config) if config.storage == "none" else str(entry)
                examples.append(
                    Example(utt, item.id, at_speed(item.speaker, speed), item.text, location, frames)
                )
        originals = FeatureSet(
            config.unperturbed(), [e for e in examples if e.speed == 1], failed, self._given
        )
        self._withdraw_features()
        write_measurements(self._data / MEASUREMENTS_FILE, measurements.values())
        parts = (
            self._archive(plan, job).with_suffix(_FINGERPRINTS_SUFFIX) for job in range(1, plan["jobs"] + 1)
        )
        write_bytes(self._data / FINGERPRINTS_FILE, b"".join(p.read_bytes() for p in parts if p.exists()))
        add_feature_tables(self._data, originals)
        add_origin(self._data / FEATURES_INFO, origin)
        if perturbed is not None:
            features = FeatureSet(config, examples, failed, self._given)
            origin = derived_origin(perturbed, self._data, stage=2)
            write_all_speeds(perturbed, origin, self._corpus, features, measurements.values())
        return originals

    def _stamp(self, config: FeatureConfig) -> str:
        return digest_of([config.to_stored(), *map(_identify, self._corpus.utterances)])[:12]

    def _share(self, plan: dict[str, Any], job: int) -> tuple[list[Utterance], set[Path]]:
        """Returns a job's utterances, and the files that it leaves to earlier jobs to fingerprint."""
        ordered = in_reading_order(self._corpus.utterances)
        first, last = (len(ordered) * edge // plan["jobs"] for edge in (job - 1, job))
        return ordered[first:last], set(files_of(ordered[first - 1]) if first else ())

    def _plan_repairs(self, plan: dict[str, Any]) -> int:
        """Marks the jobs whose archives are damaged as not done. Returns how many jobs to start."""
        damaged = [
            self._archive(plan, job) for job in range(1, plan["jobs"] + 1) if not self._is_sound(plan, job)
        ]
        if not damaged:
            return 0
        warn(f"found damage in {some_of(map(str, damaged))}; computing those features again.")
        self._withdraw_features()
        for archive in damaged:
            archive.with_suffix(".json").unlink()
        return int(plan["jobs"])

    def _is_sound(self, plan: dict[str, Any], job: int) -> bool:
        """Checks a job's archive. An earlier release's gains checksums and fingerprints if it passes."""
        archive = self._archive(plan, job)
        if archive.with_suffix(_FINGERPRINTS_SUFFIX).exists():
            return checksums.is_sound(archive)
        result = json.loads(archive.with_suffix(".json").read_bytes())
        starts = sorted(at - len(f"{utt} ".encode()) for utt, (at, _) in result["stored"].items())
        if not checksums.adopt(archive, starts if result["bytes"] else []):
            return False
        write_lines(archive.with_suffix(_FINGERPRINTS_SUFFIX), fingerprint_lines(*self._share(plan, job)))
        return True

    def _read_jobs(self, plan: dict[str, Any]) -> tuple[dict[str, tuple[str, int]], dict[str, Measurement]]:
        stored: dict[str, tuple[str, int]] = {}  # location and frames
        measurements: dict[str, Measurement] = {}
        for job in range(1, plan["jobs"] + 1):
            if not self._is_done(plan, job):
                raise InputError(f"feature job {job} of {self._data} did not finish; run stage 2 again.")
            archive = self._archive(plan, job).absolute()
            result = json.loads(archive.with_suffix(".json").read_bytes())
            stored |= {utt: (f"{archive}:{at}", frames) for utt, (at, frames) in result["stored"].items()}
            measurements |= read_measurements(archive.with_suffix(".jsonl"))
        return stored, dict(sorted(measurements.items()))

    def _read_plan(self) -> dict[str, Any]:
        return read_info(self._store / INFO_FILE, "feature-jobs", f"delete {self._store} and run stage 2")

    def _archive(self, plan: dict[str, Any], job: int) -> Path:
        # The name changes with the contents, so a stale feats.scp cannot point into the wrong matrix.
        return self._store / f"{plan['stamp']}.{job}-of-{plan['jobs']}.ark"

    def _is_done(self, plan: dict[str, Any], job: int) -> bool:
        archive = self._archive(plan, job)
        result = archive.with_suffix(".json")
        if not (archive.exists() and result.exists()):
            return False
        return bool(json.loads(result.read_bytes())["bytes"] == archive.stat().st_size)

    def _withdraw_features(self) -> None:
        """Removes feats.json and any computed feats.scp, so that stage 2 counts as unfinished.

        A feats.scp from another tool is backed up first, as Kaldi does, or left in place if there is no
        audio.
        """
        table, backup = self._data / "feats.scp", self._data / ".backup" / "feats.scp"
        if table.exists() and not self._given:
            if not (self._data / FEATURES_INFO).exists() and not backup.exists():
                backup.parent.mkdir(exist_ok=True)
                shutil.copy(table, backup)
            table.unlink()
        (self._data / FEATURES_INFO).unlink(missing_ok=True)


def _store_speeds(
    audio: Audio, config: FeatureConfig, measurement: Measurement, writer: ArchiveWriter
) -> dict[str, tuple[int, int]]:
    front_end = front_end_for(config)
    versions = {speed: front_end(audio.samples, audio.rate, speed) for speed in config.speeds}
    if not all(len(matrix) for matrix in versions.values()):
        measurement.note("too_short", "dropped", f"lasts less than one window at speed {max(config.speeds)}")
        return {}
    stored, method = {}, _KALDI_AUTOMATIC_COMPRESSION if config.storage == "compressed" else None
    for speed, matrix in versions.items():
        utt = at_speed(measurement.utt, speed)
        stored[utt] = (0 if config.storage == "none" else writer.add(utt, matrix, method), len(matrix))
    return stored


def _check_ids(utterances: Sequence[Utterance], speeds: Sequence[float]) -> None:
    ids = {utterance.id for utterance in utterances}
    if clashes := ids & {at_speed(utt, speed) for utt in ids for speed in speeds if speed != 1.0}:
        raise InputError(
            f"the data is already speed-perturbed ({some_of(sorted(clashes))}); set features.speeds=[1.0]."
        )


def _identify(utterance: Utterance) -> tuple[object, ...]:
    """Returns all that an utterance's measurement and features depend on, which excludes its transcript."""
    path = archive_of(utterance.features) if utterance.features else utterance.audio
    size_and_time = None
    if isinstance(path, Path):
        with suppress(OSError, ValueError):
            status = path.stat()
            # A file that could not be read must be tried again once it can be.
            size_and_time = (status.st_size, status.st_mtime_ns) if os.access(path, os.R_OK) else None
    segment = utterance.segment and astuple(utterance.segment)
    return utterance.id, str(path), utterance.features, segment, utterance.stated_seconds, size_and_time
