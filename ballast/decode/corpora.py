"""Runs a model over a corpus in any form: for its alignments, its log-posteriors or its words."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import kaldiio
import numpy as np
from tqdm import tqdm

from ballast.criteria.frames import ctc_min_frames
from ballast.criteria.viterbi import forced_path
from ballast.data.corpus.audio import BadAudio
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.tables import write_table
from ballast.data.corpus.utterances import Segment, Utterance
from ballast.decode.formats import ctm_lines
from ballast.decode.mismatch import at_other_tempos, floored, mismatch
from ballast.decode.recogniser import Recogniser
from ballast.decode.words import Word, timed_words
from ballast.errors import InputError, some_of, warn
from ballast.storage.files import (
    INFO_FILE,
    check_apart,
    check_kind,
    open_to_write,
    replace_folder,
    write_info,
    write_lines,
)

RANKING_FILE = "ranking.jsonl"


@dataclass(frozen=True)
class Agreement:
    """How well an utterance's transcript agrees with its audio. It is one line of ranking.jsonl."""

    utt: str
    mismatch: float | None  # None if it could not be aligned
    text: str
    heard: str = ""  # the greedy hypothesis
    problem: str | None = None


def align_corpus(recognise: Recogniser, source: Path, out: Path) -> list[Agreement]:
    """Force-aligns a corpus, and writes to `out` a CTM and a ranking of the utterances by mismatch.

    Returns the ranking, worst first.
    """
    check_kind(out, "alignment")
    check_apart(source, out)
    ranking, rows = [], []
    with replace_folder(out) as draft:
        for utterance, features in _features(recognise, source):
            agreement, words = _align(recognise, utterance, features)
            ranking.append(agreement)
            segment = utterance.segment or Segment()
            name, offset = (segment.recording, segment.start) if segment.recording else (utterance.id, 0.0)
            words = [replace(word, start=word.start + offset, end=word.end + offset) for word in words]
            channel = 1 + (segment.channel or 0)
            rows += [
                (name, channel, w.start, line)
                for w, line in zip(words, ctm_lines(name, words, channel), strict=True)
            ]
        ranking.sort(key=lambda item: (item.mismatch is not None, -(item.mismatch or 0)))
        write_lines(draft / "ctm", (row[-1] for row in sorted(rows)))
        write_lines(draft / RANKING_FILE, (json.dumps(asdict(item), ensure_ascii=False) for item in ranking))
        write_info(draft / INFO_FILE, "alignment")
    return ranking


def write_posteriors(recognise: Recogniser, source: Path, out: Path) -> int:
    """Writes a corpus's log-posteriors as a Kaldi archive, and returns the number of utterances written."""
    check_kind(out, "posteriors")
    check_apart(source, out)
    offsets, failed = {}, []
    with replace_folder(out) as draft, open_to_write(draft / "posteriors.ark") as archive:
        for utterance, features in _features(recognise, source):
            if isinstance(features, str) or not len(log_probs := recognise([features])[0].cpu()):
                failed.append(utterance.id)
                continue
            offsets[utterance.id] = archive.tell() + len(utterance.id.encode()) + 1
            kaldiio.save_ark(archive, {utterance.id: log_probs.numpy()})
        if not offsets:
            raise InputError(f"no utterance of {source} can be read; `ballast audit` says why.")
        write_table(
            draft / "posteriors.scp",
            {u: f"{out.absolute()}/posteriors.ark:{at}" for u, at in offsets.items()},
        )
        recognise.lang.write_tokens(draft)
        write_info(draft / INFO_FILE, "posteriors", frame_seconds=recognise.frame_seconds)
    if failed:
        warn(f"left out {some_of(failed)}, unreadable or too short; `ballast audit` says why.")
    return len(offsets)


def hear(recognise: Recogniser, utterances: Sequence[Utterance]) -> dict[str, str]:
    """Returns the greedy transcript of each utterance that can be read, by id."""
    heard = {}
    for utterance in tqdm(utterances, desc="Listening", unit="utt", disable=None, leave=False):
        with suppress(BadAudio):  # the audit has named it
            heard[utterance.id] = recognise.best_path(recognise([recognise.features_of(utterance)])[0]).text
    return heard


def _features(recognise: Recogniser, source: Path) -> Iterator[tuple[Utterance, np.ndarray | str]]:
    """Yields each utterance with its features (T, F), or with the reason why it has none."""
    corpus = read_source(source)
    if dropped := [finding.utt for finding in corpus.findings if finding.action == "dropped"]:
        warn(f"left out {some_of(dropped)}, which {source} does not list soundly; `ballast audit` says why.")
    for utterance in tqdm(corpus.utterances, unit="utt", disable=None, leave=False):
        try:
            yield utterance, recognise.features_of(utterance)
        except BadAudio as error:
            yield utterance, str(error)


def _align(
    recognise: Recogniser, utterance: Utterance, features: np.ndarray | str
) -> tuple[Agreement, list[Word]]:
    lang = recognise.lang
    text = lang.normalise(utterance.text)
    if isinstance(features, str):
        return Agreement(utterance.id, None, text, problem=features), []
    log_probs, *others = (view.cpu() for view in recognise([features, *at_other_tempos(features)]))
    target, heard = lang.encode(text), recognise.best_path(log_probs).text
    if (needed := ctc_min_frames(target)) > len(log_probs):
        return Agreement(utterance.id, None, text, heard, f"needs {needed} frames, has {len(log_probs)}"), []
    log_probs = floored(log_probs)
    path, _ = forced_path(log_probs.numpy(), target)
    unknown = lang.unknown_units(text)
    problem = f"the model's tokens lack {some_of(dict.fromkeys(unknown))}" if unknown else None
    agreement = Agreement(
        utterance.id, round(mismatch([log_probs, *others], target), 3), text, heard, problem
    )
    return agreement, timed_words(text, path, log_probs, lang, recognise.frame_seconds)
