"""`ballast audit`: the same audit for any corpus and any toolkit. It needs no features and no model."""

import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ballast.audit.alignment import FrameRate, subsampled_by
from ballast.audit.conclusion import conclude
from ballast.audit.hearing import with_misfits
from ballast.audit.result import judge
from ballast.audit.summary import Summary
from ballast.audit.systematic import find_systematic_cause
from ballast.config.schema import Config, TokenConfig
from ballast.data.corpus.directory import write_utterances
from ballast.data.corpus.inspection import Measurement, drop_odd_dimensions, in_reading_order, inspect
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.sources.reading import Reading, unpacked_beside
from ballast.data.corpus.utterances import Utterance
from ballast.data.features.feature_set import Example
from ballast.data.front_ends.filterbank import Filterbank
from ballast.storage.files import check_apart, check_kind, check_replaceable
from ballast.text.lang import Lang

_CHUNK = 64  # utterances that a job takes at a time


@dataclass(frozen=True)
class Listener:
    """A model with which the audit also listens."""

    lang: Lang
    hear: Callable[[Sequence[Utterance]], dict[str, str]]  # returns their words, by id


def audit_source(
    source: Path,
    out: Path,
    config: Config,
    subsampling: int,
    lang_path: Path | None,
    jobs: int,
    listener: Listener | None = None,
) -> str:
    """Audits the corpus at `source`, writes a data directory and a report to `out`, and returns a summary.

    Only one utterance's audio is in a job's memory at a time.
    """
    check_apart(source, out)
    check_replaceable(out)
    check_kind(out, "data")
    corpus = read_source(source, Reading(config.source, unpacked_beside(out)))
    lang = _choose_lang(config, lang_path, [utterance.text for utterance in corpus.utterances])
    measurements = _measure(corpus.utterances, config.features.sample_rate, jobs)
    drop_odd_dimensions(measurements)
    per_second = Filterbank.frames_per_second  # as --subsampling is defined
    examples = [
        Example(item.id, item.id, item.speaker, item.text, "", int(measured.seconds * per_second + 0.500001))
        for item in corpus.utterances
        if not (measured := measurements[item.id]).failure
    ]
    alternatives = {factor: subsampled_by(factor) for factor in (1, 2, 4, 8) if factor < subsampling}
    rate = FrameRate(
        per_second, subsampled_by(subsampling), subsampling, lambda: alternatives, "--subsampling "
    )
    result = judge(examples, measurements, corpus.findings, lang, rate, config.audit)
    originals = {utterance.id: utterance for utterance in corpus.utterances}
    if listener:
        kept = [originals[example.id] for example in result.kept]
        texts = {utterance.id: listener.lang.normalise(utterance.text) for utterance in kept}
        result = replace(result, findings=with_misfits(result.findings, texts, listener.hear(kept)))

    def write_kept(folder: Path) -> None:
        kept = (_as_measured(originals[e.id], e.text, measurements[e.id].seconds) for e in result.kept)
        write_utterances(folder, kept)

    summary = Summary.of(result, originals, rate.output_frames)
    cause = find_systematic_cause(summary, lambda: (result, rate), lang, config.audit)
    return conclude(out, summary, result.findings, cause, write_kept)


def _choose_lang(config: Config, path: Path | None, texts: Sequence[str]) -> Lang:
    if path is None:
        return Lang.build(
            config.tokens if config.tokens.model_fields_set else TokenConfig(kind="char"), texts, config.text
        )
    lang = Lang.adopt(path)  # a lang directory of Ballast's brings its own normalisation
    return lang.with_text(
        lang.text.model_copy(update={k: getattr(config.text, k) for k in config.text.model_fields_set})
    )


def _measure(utterances: Sequence[Utterance], sample_rate: int, jobs: int) -> dict[str, Measurement]:
    ordered, measure = in_reading_order(utterances), partial(_measure_one, sample_rate)
    # A log gets a line now and then, and a terminal a bar.
    pace = 0.2 if sys.stderr.isatty() else 30
    progress = partial(
        tqdm, total=len(ordered), desc="Reading", unit="utt", mininterval=pace, delay=pace, leave=False
    )
    if jobs == 1:
        return {measurement.utt: measurement for measurement in progress(map(measure, ordered))}
    pool = ProcessPoolExecutor(jobs, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
    try:
        return {
            measurement.utt: measurement
            for measurement in progress(pool.map(measure, ordered, chunksize=_CHUNK))
        }
    finally:
        pool.shutdown(cancel_futures=True)


def _measure_one(sample_rate: int, utterance: Utterance) -> Measurement:
    return inspect(utterance, sample_rate)[0]


def _as_measured(utterance: Utterance, text: str, seconds: float) -> Utterance:
    segment = utterance.segment and replace(
        utterance.segment, end=round(utterance.segment.start + seconds, 6)
    )
    return replace(utterance, text=text, segment=segment, stated_seconds=round(seconds, 6))
