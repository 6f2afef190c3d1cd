"""`ballast align`: the times of known transcripts, and how well each fits its audio."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from ballast.config.schema import SourceConfig
from ballast.criteria.frames import ctc_min_frames
from ballast.criteria.viterbi import forced_path
from ballast.data.corpus.audio import MAX_SECONDS, AudioStream
from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.utterances import Segment, Utterance
from ballast.decode.corpora import each_utterance
from ballast.decode.documents.gapped_path import MOST_COST
from ballast.decode.documents.matching import match_document, spoken_words
from ballast.decode.documents.passages import written_words
from ballast.decode.edges import cover
from ballast.decode.formats import ctm_lines
from ballast.decode.long_audio import all_scores
from ballast.decode.loudness import Metered, Resumed, levels_of
from ballast.decode.mismatch import at_other_tempos, floored, mismatch
from ballast.decode.recogniser import Recogniser
from ballast.decode.words import Word, timed_words
from ballast.errors import some_of
from ballast.storage.files import INFO_FILE, check_apart, check_kind, replace_folder, write_info, write_lines

RANKING_FILE = "ranking.jsonl"


@dataclass(frozen=True)
class Agreement:
    """How well an utterance's transcript agrees with its audio. It is one line of ranking.jsonl."""

    utt: str
    mismatch: float | None  # None if it could not be aligned
    text: str
    heard: str = ""  # the greedy hypothesis
    problem: str | None = None


def align_corpus(recognise: Recogniser, source: Path, out: Path, config: SourceConfig) -> list[Agreement]:
    """Force-aligns a corpus, and writes to `out` a CTM and a ranking of the utterances by mismatch.

    Returns the ranking, worst first.
    """
    check_kind(out, "alignment")
    check_apart(source, out)
    ranking, rows = [], []
    with replace_folder(out) as draft:
        for utterance in each_utterance(source, config):
            agreement, words = align_utterance(recognise, utterance)
            ranking.append(agreement)
            segment = utterance.segment or Segment()
            name, offset = (segment.recording, segment.start) if segment.recording else (utterance.id, 0.0)
            words = [replace(word, start=word.start + offset, end=word.end + offset) for word in words]
            channel = 1 + (segment.channel or 0)
            lines = ctm_lines(name, words, channel)
            rows += [(name, channel, word.start, line) for word, line in zip(words, lines, strict=True)]
        ranking.sort(key=lambda item: (item.mismatch is not None, -(item.mismatch or 0)))
        write_lines(draft / "ctm", (row[-1] for row in sorted(rows)))
        write_lines(draft / RANKING_FILE, (json.dumps(asdict(item), ensure_ascii=False) for item in ranking))
        write_info(draft / INFO_FILE, "alignment")
    return ranking


def align_utterance(recognise: Recogniser, utterance: Utterance) -> tuple[Agreement, list[Word]]:
    """Aligns one utterance of any length. Audio that cannot be read is its `problem`."""
    text = recognise.lang.normalise(utterance.text)
    try:
        if utterance.audio is None:
            return _align_features(recognise, utterance.id, text, recognise.features_of(utterance))
        recognise.check_takes_audio()
        with AudioStream(utterance.audio, utterance.segment) as audio:
            samples = audio.read(MAX_SECONDS * audio.rate + 1)
            if len(samples) > MAX_SECONDS * audio.rate:
                return _align_long(recognise, utterance.id, text, Metered(Resumed(samples, audio)))
    except BadAudio as error:
        return Agreement(utterance.id, None, text, problem=str(error)), []
    features = recognise.front_end(samples, audio.rate)
    agreement, words = _align_features(recognise, utterance.id, text, features)
    return agreement, cover(words, levels_of(samples, audio.rate))


def _align_features(
    recognise: Recogniser, utt: str, text: str, features: np.ndarray
) -> tuple[Agreement, list[Word]]:
    lang = recognise.lang
    log_probs, *others = (view.cpu() for view in recognise([features, *at_other_tempos(features)]))
    target, heard = lang.encode(text), recognise.best_path(log_probs).text
    if (needed := ctc_min_frames(target)) > len(log_probs):
        return Agreement(utt, None, text, heard, f"needs {needed} frames, has {len(log_probs)}"), []
    log_probs = floored(log_probs)
    path, score = forced_path(log_probs.numpy(), target)
    unknown = lang.unknown_units(text)
    problem = f"the model's tokens lack {some_of(dict.fromkeys(unknown))}" if unknown else None
    badness = mismatch([log_probs, *others], target, score)
    words = timed_words(text, path, log_probs, lang, recognise.frame_seconds)
    return Agreement(utt, round(badness, 3), text, heard, problem), words


def _align_long(recognise: Recogniser, utt: str, text: str, stream: Metered) -> tuple[Agreement, list[Word]]:
    """Aligns in pieces, at one tempo. The words that are not found get no times."""
    lang, log_probs = recognise.lang, all_scores(stream, recognise)
    written = written_words(text, lang, None)
    match = match_document(log_probs, written, lang, recognise.frame_seconds)
    words = [
        replace(word, text=text[written[found.number].start : written[found.number].end].split()[0])
        for found, word in spoken_words(match, stream.meter.levels)
        if found
    ]
    heard = match.heard()
    tokens = sum(len(word.spellings[0].labels) for word in written if word.spellings)
    lost = max(tokens - sum(len(found.spelling.labels) for found in match.words), int(match.is_other.sum()))
    cost = (sum(found.cost for found in match.words) + MOST_COST * lost) / (1 + max(tokens, len(heard)))
    lacking = len(written) - len(words)
    problem = (
        f"{lacking} of its {len(written)} words were not found; `ballast segment` says where"
        if lacking
        else None
    )
    return Agreement(utt, round(cost, 3) if words else None, text, lang.decode(heard), problem), words
