"""Stage 4: the audit of a data directory with features, for the model that will be trained on it.

A large corpus is audited in parts, so that no process holds all of it. There are four passes, of which jobs
can share the middle two: split the tables; measure each part's token rates, as an outlier is judged against
the whole corpus; judge each part; and join what they have kept.
"""

import heapq
import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ballast.audit.alignment import FrameRate, OutputFrames
from ballast.audit.clean_origin import clean_origin
from ballast.audit.conclusion import conclude
from ballast.audit.result import AuditResult, judge, log_token_rates
from ballast.audit.sizing import count_parts
from ballast.audit.summary import Summary
from ballast.audit.systematic import find_systematic_cause
from ballast.audit.transcripts import UsualRate
from ballast.config.schema import Config
from ballast.criteria.choice import find_criterion_class
from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.findings import FINDINGS_FILE, each_finding, read_findings, write_findings
from ballast.data.corpus.inspection import MEASUREMENTS_FILE, read_measurements
from ballast.data.corpus.parts import Split, join_tables
from ballast.data.corpus.utterances import Utterance
from ballast.data.features.all_speeds import relabel
from ballast.data.features.feature_set import (
    FEATURES_INFO,
    ORIGINALS,
    is_derived,
    read_feature_set,
    read_feature_settings,
    read_originals,
    write_feature_set,
)
from ballast.data.features.freshness import RELABELLING_STAGE, feature_changes
from ballast.data.features.index import Index
from ballast.data.features.index_file import join_indexes, write_index, write_part_index
from ballast.data.features.statistics import join_statistics, sample_for_statistics, write_statistics
from ballast.errors import InputError
from ballast.models.spec import ModelSpec
from ballast.storage.files import INFO_FILE, read_info, unfinished, write_bytes, write_info, writing
from ballast.storage.origins import Origin, changes_of, refuse_stale
from ballast.storage.records import from_json, parse_json, to_json
from ballast.text.lang import Lang
from ballast.text.lang_origin import find_lang

_RATES_FILE, _SUMMARY_FILE = "rates", "summary.json"


def filter_data(config: Config, source: Path, lang_folder: Path, destination: Path, is_dev: bool) -> str:
    """Runs all passes in this process, and returns the last line."""
    audit = Filtering(config, source, lang_folder, destination, is_dev)
    try:
        audit.split()
        audit.measure()
        audit.judge()
        return audit.join()
    finally:
        audit.tidy()


class Filtering:
    """The passes that audit `source`, and write the usable utterances and a report to `destination`.

    A dev set is small and has unseen words, so it is never checked for a systematic cause.
    """

    def __init__(
        self, config: Config, source: Path, lang_folder: Path, destination: Path, is_dev: bool
    ) -> None:
        self._config, self._source, self._destination, self._is_dev = config, source, destination, is_dev
        self._lang_folder = find_lang(lang_folder, config)
        self._scratch = unfinished(destination.with_name(f"{destination.name}.parts"))

    def split(self, jobs: int = 1) -> None:
        """Checks the inputs, and splits the tables into parts for that many jobs."""
        config, source = self._config, self._source
        _bring_up_to_date(source, self._lang_folder)
        wanted = config.features.unperturbed() if self._is_dev else config.features
        read_feature_settings(source, stage=2).require(wanted, source)
        self._lang.require(config, self._lang_folder)
        origin = clean_origin(self._destination, source, config, self._lang)
        parts = count_parts(source, jobs)
        self.tidy()
        with writing(self._destination):
            for part in range(parts):
                self._output(part).mkdir(parents=True)
            Split(source, self._scratch / "in", parts).write([ORIGINALS])
            write_info(self._scratch / INFO_FILE, "audit-jobs", parts=parts, origin=asdict(origin))

    def measure(self, job: int = 1, jobs: int = 1) -> None:
        """Stores the token rates of this job's parts. A single part is its own measure."""
        for part in range(job - 1, self._split.count, jobs) if self._split.count > 1 else ():
            features = read_feature_set(self._source, 2, partial(self._split.lines, part))
            rates = log_token_rates(features.examples, self._lang, features.front_end.frames_per_second)
            write_bytes(self._output(part) / _RATES_FILE, rates.tobytes())

    def judge(self, job: int = 1, jobs: int = 1) -> None:
        """Audits this job's parts, and stores each as a data directory with its summary."""
        for part in range(job - 1, self._split.count, jobs):
            self._store(self._output(part), *self._judge(part))

    def join(self) -> str:
        """Writes the output folder from the parts, and returns the last line."""
        folders = [self._output(part) for part in range(self._split.count)]
        summaries = [parse_json(Summary, self._read(folder / _SUMMARY_FILE)) for folder in folders]
        summary, cause = Summary.of_parts(summaries), None
        if not self._is_dev:
            cause = find_systematic_cause(
                summary, lambda: (self._judge(0)[0], self._rate), self._lang, self._config.audit
            )
        findings = heapq.merge(*(each_finding(folder / FINDINGS_FILE) for folder in folders))
        kept = [folder for folder, part in zip(folders, summaries, strict=True) if part.kept_examples]
        origin = from_json(Origin, self._plan["origin"])
        try:
            return conclude(
                self._destination, summary, findings, cause, partial(self._join_kept, kept), origin
            )
        finally:
            self.tidy()

    def tidy(self) -> None:
        """Deletes the parts."""
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _judge(self, part: int) -> tuple[AuditResult, dict[str, Utterance]]:
        source, lines = self._source, partial(self._split.lines, part)
        examples = read_feature_set(source, 2, lines).examples
        if is_derived(source):
            listing, originals = read_findings(source / FINDINGS_FILE, lines), read_originals(source, lines)
        else:
            corpus = read_data_dir(source, lines)
            # A finding about a recording turns up in every part that has a segment of it.
            listing = [finding for finding in corpus.findings if self._split.part_of(finding.utt) == part]
            originals = {utterance.id: utterance for utterance in corpus.utterances}
        measurements = read_measurements(source / MEASUREMENTS_FILE, lines)
        min_frames = find_criterion_class(self._config.criterion.class_name).min_frames
        settings = self._lang, self._rate, self._config.audit, min_frames, self._usual_rate
        return judge(examples, measurements, listing, *settings), originals

    def _store(self, folder: Path, result: AuditResult, originals: dict[str, Utterance]) -> None:
        write_findings(folder / FINDINGS_FILE, result.findings)
        if result.kept:
            clean = replace(read_feature_settings(self._source, stage=2), examples=result.kept, failed={})
            if clean.config.storage != "none":
                write_statistics(folder, result.kept, clean.front_end.dim)
            texts = {example.original: example.text for example in result.kept}
            kept = (replace(originals[utt], text=text, stated_seconds=None) for utt, text in texts.items())
            write_feature_set(folder, clean, kept)
            write_part_index(folder, Index.build(clean, lambda example: result.targets[example.original]))
        write_bytes(folder / _SUMMARY_FILE, to_json(Summary.of(result, originals, self._rate.output_frames)))

    def _join_kept(self, parts: list[Path], folder: Path) -> None:
        join_tables(parts, folder)
        (folder / ORIGINALS).mkdir()
        join_tables([part / ORIGINALS for part in parts], folder / ORIGINALS)
        write_bytes(folder / FEATURES_INFO, (parts[0] / FEATURES_INFO).read_bytes())
        index = join_indexes(parts)
        if index.config.storage == "none":
            write_statistics(folder, sample_for_statistics(index), index.front_end.dim)
        else:
            join_statistics(parts, folder)
        write_index(folder, index, self._lang_folder)

    def _output(self, part: int) -> Path:
        return self._scratch / "out" / str(part)

    def _read(self, path: Path) -> bytes:
        if not path.exists():
            raise InputError(f"a job that audits {self._source} did not finish; run stage 4 again.")
        return path.read_bytes()

    @cached_property
    def _lang(self) -> Lang:
        return Lang.load(self._lang_folder)

    @cached_property
    def _plan(self) -> dict[str, Any]:
        return read_info(self._scratch / INFO_FILE, "audit-jobs", "run stage 4 again")

    @cached_property
    def _split(self) -> Split:
        return Split(self._source, self._scratch / "in", self._plan["parts"])

    @cached_property
    def _usual_rate(self) -> UsualRate | None:
        if self._split.count == 1:
            return None
        files = (self._output(part) / _RATES_FILE for part in range(self._split.count))
        return UsualRate.of(np.frombuffer(b"".join(map(self._read, files))))

    @cached_property
    def _rate(self) -> FrameRate:
        front_end = read_feature_settings(self._source, stage=2).front_end
        return _frame_rate(ModelSpec.of(self._config, len(self._lang.tokens), front_end))


def _bring_up_to_date(source: Path, lang_folder: Path) -> None:
    """Refuses stale features or tokens, and has `source` take over labels that were edited after stage 2."""
    changes = [*feature_changes(source), *changes_of(lang_folder / INFO_FILE)]
    refuse_stale(change for change in changes if change.stage < RELABELLING_STAGE)
    if any(change.output == source for change in changes):
        relabel(source)


def _frame_rate(spec: ModelSpec) -> FrameRate:
    subsampling = spec.options.get("subsampling")
    subsampling = subsampling if isinstance(subsampling, int) else None

    def alternatives() -> dict[int, OutputFrames]:
        offered: dict[int, OutputFrames] = {}
        for factor in range(1, subsampling or 0):
            with suppress(InputError):  # the class does not offer it
                other = spec.with_options(subsampling=factor)
                other.output_frames([1])
                offered[factor] = other.output_frames
        return offered

    per_second = spec.front_end.frames_per_second
    return FrameRate(per_second, spec.output_frames, subsampling, alternatives, "model.options.subsampling=")
