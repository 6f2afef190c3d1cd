#!/usr/bin/env python3
"""Compares a model's word edges with those of a reference, such as bench/hmm_times.py writes."""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from ballast.criteria.frames import ctc_min_frames
from ballast.criteria.viterbi import forced_path
from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.sources import read_source
from ballast.decode.edges import cover
from ballast.decode.loudness import levels_of
from ballast.decode.mismatch import floored
from ballast.decode.recogniser import Recogniser
from ballast.decode.words import Word, timed_words
from ballast.models.saved import SavedModel
from ballast.storage.files import read_lines
from ballast.text.score_details import GAP, align_units

_NEAR = 0.08  # seconds


def read_ctm(path: Path) -> dict[str, list[Word]]:
    words = defaultdict(list)
    for _, line in read_lines(path):
        name, _, start, duration, text, *_ = line.split()
        words[name].append(Word(text, float(start), float(start) + float(duration), 1))
    return dict(words)


def edge_errors(found: Sequence[Word], true: Sequence[Word]) -> Iterator[tuple[float, float]]:
    """Yields by how much the start and the end of each right word are late."""
    ours, theirs = iter(found), iter(true)
    for said, heard in align_units([w.text.upper() for w in true], [w.text.upper() for w in found]):
        other, word = next(theirs) if said != GAP else None, next(ours) if heard != GAP else None
        if word and other and said == heard:
            yield word.start - other.start, word.end - other.end


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "corpus", "ctm"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    args = parser.parse_args()
    recognise, reference = Recogniser(SavedModel.load(args.model), torch.device("cpu")), read_ctm(args.ctm)
    lang, errors = recognise.lang, defaultdict[str, list[tuple[float, float]]](list)
    for utterance in (item for item in read_source(args.corpus).utterances if item.id in reference):
        audio = read_audio(Path(str(utterance.audio)), utterance.segment)
        log_probs = floored(recognise([recognise.front_end(audio.samples, audio.rate)])[0])
        paths, text = {"Recognised": recognise.best_path(log_probs)}, lang.normalise(utterance.text)
        if ctc_min_frames(target := lang.encode(text)) <= len(log_probs):
            paths["Aligned"] = paths["Recognised"]._replace(
                text=text, path=forced_path(log_probs.numpy(), target)[0]
            )
        for name, hypothesis in paths.items():
            words = timed_words(*hypothesis, log_probs, lang, recognise.frame_seconds)
            covered = cover(words, levels_of(audio.samples, audio.rate))
            errors[f"{name} | Emissions"] += edge_errors(words, reference[utterance.id])
            errors[f"{name} | Widened"] += edge_errors(covered, reference[utterance.id])
    print("| Words | Times | Edges within 80 ms, % | Median delay of starts, ms | Of ends |")
    print("|---|---|---|---|---|")
    for name, late in sorted(errors.items()):
        starts, ends = 1000 * np.median(late, axis=0)
        print(f"| {name} | {100 * np.mean(np.abs(late) <= _NEAR + 1e-6):.1f} | {starts:.0f} | {ends:.0f} |")


if __name__ == "__main__":
    main()
