#!/usr/bin/env python3
"""Measures `ballast segment` on long recordings whose documents are partly wrong.

CORPUS has LibriSpeech's ids, and a file for each utterance. Its chapters are joined into recordings. Each
utterance becomes a sentence; 5% of those are removed, and 5% added from other recordings. CTM has the true
times, from bench/hmm_times.py. A segment is right if its text is just the words that are spoken in it.
"""

import argparse
import random
import resource
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import soundfile
import torch
from race import processor
from word_times import read_ctm

from ballast.data.corpus.audio import AudioStream, read_audio
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.utterances import Utterance
from ballast.decode.documents.matching import match_document
from ballast.decode.documents.passages import written_words
from ballast.decode.long_audio import all_scores
from ballast.decode.loudness import LEVELS_PER_SECOND, Metered
from ballast.decode.recogniser import Recogniser
from ballast.decode.words import Word
from ballast.models.saved import SavedModel
from ballast.segmentation.cutting import Limits
from ballast.segmentation.recording import Piece, by_document

_RATE, _FAULTY_SHARE = 16000, 0.05
_SLACK = 0.05  # of the energy in a word's span, which the reference often stretches over a pause
_PEER_SCORES = (-0.5, -1.0, -2.0, -4.0)
_PEER_MARGIN = 0.2  # seconds, without which its segments end inside their last words


@dataclass
class Recording:
    path: Path
    sentences: list[str] = field(default_factory=list)  # of its document
    words: list[Word] = field(default_factory=list)  # that are spoken
    remaining: int = 0  # of those, in the document


def join(
    utterances: Sequence[Utterance], times: dict[str, list[Word]], minutes: float, folder: Path, seed: int
) -> Iterator[Recording]:
    groups: list[list[Utterance]] = [[]]
    for _, chapter in groupby(utterances, lambda utterance: utterance.id.rpartition("-")[0]):
        if sum(times[utterance.id][-1].end for utterance in groups[-1]) >= 60 * minutes:
            groups.append([])
        groups[-1] += chapter
    if len(groups) > 1:  # the last is too short
        groups[-2:] = [groups[-2] + groups[-1]]
    draw = random.Random(seed)
    for number, group in enumerate(groups):
        recording, count = Recording(folder / f"{number}.wav"), round(_FAULTY_SHARE * len(group))
        removed = set(draw.sample(group, count))
        with soundfile.SoundFile(recording.path, "w", _RATE, 1) as file:
            for utterance in group:
                at = file.tell() / _RATE
                file.write(read_audio(Path(str(utterance.audio))).samples)
                recording.words += [Word(w.text, at + w.start, at + w.end, 1) for w in times[utterance.id]]
                if utterance not in removed:
                    recording.sentences.append(utterance.text)
                    recording.remaining += len(times[utterance.id])
        others = sorted(set(utterances) - set(group), key=lambda utterance: utterance.id)
        for text in (
            [u.text for u in draw.sample(others, count)]
            if others
            else [" ".join(u.text.split()[::-1]) for u in removed]
        ):
            recording.sentences.insert(draw.randrange(len(recording.sentences) + 1), text)
        yield recording


def judge(pieces: Sequence[Piece], recording: Recording, levels: np.ndarray) -> Counter[str]:
    """Counts the words in right segments and in wrong ones. A segment that cuts through a word is wrong."""
    energy, counts = np.cumsum(10 ** (levels.astype(float) / 10)), Counter[str]()
    spans = np.array([(word.start, word.end) for word in recording.words])

    def within(start: float, end: float) -> np.ndarray:
        places = np.minimum((LEVELS_PER_SECOND * spans.clip(start, end)).round().astype(int), len(energy) - 1)
        return np.diff(energy[places])[:, 0]

    whole = within(0, np.inf)
    for piece in pieces:
        shares = within(piece.start, piece.end) / whole
        spoken = [recording.words[at].text for at in np.flatnonzero(shares > _SLACK)]
        is_right = all(shares[shares > _SLACK] >= 1 - _SLACK) and spoken == piece.text.upper().split()
        counts["right" if is_right else "wrong"] += len(piece.text.split())
    return counts


def by_peer(log_probs: np.ndarray, recording: Recording, recognise: Recogniser) -> list[Piece]:
    """Returns ctc-segmentation's span and score for each sentence, with the settings that suit it best."""
    import ctc_segmentation as peer

    lang = recognise.lang
    settings = peer.CtcSegmentationParameters(char_list=lang.tokens, index_duration=recognise.frame_seconds)
    settings.blank_transition_cost_zero = True  # which lets it pass over speech between sentences
    labels = [np.array(lang.encode(lang.normalise(text))) for text in recording.sentences]
    truth, beginnings = peer.prepare_token_list(settings, labels)
    timings, probabilities, _ = peer.ctc_segmentation(settings, log_probs.astype(np.float32), truth)
    spans = peer.determine_utterance_segments(
        settings, beginnings, probabilities, timings, recording.sentences
    )
    return [
        Piece(start, end + _PEER_MARGIN, text, score=score)
        for (start, end, score), text in zip(spans, recording.sentences, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "corpus", "ctm"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("--minutes", type=float, default=10, help="of a recording, at least")
    parser.add_argument("--recordings", type=int, help="take only the first of them")
    parser.add_argument("--repeat", type=int, default=1, help="take the corpus this many times")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer", action="store_true", help="also run the package ctc-segmentation")
    args = parser.parse_args()
    torch.set_num_threads(1)
    recognise, times = Recogniser(SavedModel.load(args.model), torch.device("cpu")), read_ctm(args.ctm)
    utterances = [item for item in read_source(args.corpus).utterances if item.id in times] * args.repeat
    counts, spent, remaining = defaultdict[str, Counter[str]](Counter), defaultdict[str, float](float), 0
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        for recording in islice(
            join(utterances, times, args.minutes, Path(scratch), args.seed), args.recordings
        ):
            remaining, start = remaining + recording.remaining, time.process_time()
            with AudioStream(recording.path) as audio:
                log_probs = all_scores(stream := Metered(audio), recognise)
            spent["audio"] += audio.seconds
            spent["forward"] += time.process_time() - start
            for name, document in [
                ("Ballast", " ".join(f"{text.capitalize()}." for text in recording.sentences)),
                ("Ballast, on text without full stops", " ".join(recording.sentences)),
            ]:
                start, written = time.process_time(), written_words(document, recognise.lang, "en")
                match = match_document(log_probs, written, recognise.lang, recognise.frame_seconds)
                result = by_document(document, written, match, stream.meter.levels, audio.seconds, Limits())
                spent[name] += time.process_time() - start
                counts[name] += judge(result.kept, recording, stream.meter.levels)
            pieces = by_peer(log_probs, recording, recognise) if args.peer else []
            for least in _PEER_SCORES if args.peer else ():
                kept = [piece for piece in pieces if (piece.score or 0) > least]
                counts[f"ctc-segmentation, scores above {least:g}"] += judge(
                    kept, recording, stream.meter.levels
                )
    print(f"{processor()}; {spent['audio'] / 3600:.2f} h, with {remaining} of its words in the documents\n")
    print("| | In right segments, % | In wrong ones, % |\n|---|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {100 * count['right'] / remaining:.1f} | {100 * count['wrong'] / remaining:.2f} |")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"\nCPU seconds: forward pass {spent['forward']:.1f}, alignment {spent['Ballast']:.1f}; "
        f"peak {peak:.2f} GB"
    )


if __name__ == "__main__":
    main()
