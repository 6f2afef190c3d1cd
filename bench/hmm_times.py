#!/usr/bin/env python3
"""Writes the word times that pocketsphinx's HMMs give to a corpus of English, as a CTM file.

It is the reference of bench/word_times.py and bench/segmenting.py, and needs the package pocketsphinx.
"""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pocketsphinx
import soxr

from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.utterances import Utterance
from ballast.decode.formats import ctm_lines
from ballast.decode.words import Word
from ballast.storage.files import write_lines
from ballast.text.lexicon import read_lexicon
from ballast.text.pronunciation import Pronouncer

_RATE, _FRAMES_PER_SECOND = 16000, 100


def align(utterances: Sequence[Utterance]) -> Iterator[str]:
    decoder = pocketsphinx.Decoder(samprate=_RATE, bestpath=False, lm=None, loglevel="FATAL")
    lexicon = read_lexicon(Path(decoder.config["dict"]), str.lower)
    lacking = {word for utterance in utterances for word in utterance.text.lower().split()} - lexicon.keys()
    for word, phones in Pronouncer(lexicon)(sorted(lacking)).items():
        decoder.add_word(word, " ".join(phones), False)
    for utterance in utterances:
        audio = read_audio(Path(str(utterance.audio)), utterance.segment)
        samples = (soxr.resample(audio.samples, audio.rate, _RATE) * 32767).astype(np.int16)
        decoder.set_align_text(utterance.text.lower())
        decoder.start_utt()
        decoder.process_raw(samples.tobytes(), full_utt=True)
        decoder.end_utt()
        found = [part for part in decoder.seg() or () if not re.match(r"[<\[(]", part.word)]
        if len(found) != len(words := utterance.text.split()):
            print(f"{utterance.id} could not be aligned", file=sys.stderr)
            continue
        spans = ((p.start_frame / _FRAMES_PER_SECOND, (p.end_frame + 1) / _FRAMES_PER_SECOND) for p in found)
        yield from ctm_lines(utterance.id, [Word(w, *span, 1) for w, span in zip(words, spans, strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, metavar="CORPUS")
    parser.add_argument("out", type=Path, metavar="CTM")
    args = parser.parse_args()
    write_lines(args.out, align(read_source(args.corpus).utterances))


if __name__ == "__main__":
    main()
