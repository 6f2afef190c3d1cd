"""Words with their times and confidences, from a path through the frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ballast.decode.confidence import Calibration, calibrated, evidence_of
from ballast.text.lang import BLANK_ID, Lang
from ballast.text.normalisation import is_unspaced


@dataclass(frozen=True)
class Word:
    """A recognised or aligned word, with its times in seconds and its confidence."""

    text: str
    start: float
    end: float
    confidence: float  # that it is right, if calibrated; else the peak probability of its least likely token


@dataclass(frozen=True)
class Transcript:
    """The text of a recording, and its words with their times."""

    text: str
    words: list[Word]


class EmittedWord(NamedTuple):
    """A word that a path emits in the frames from `first` up to `stop`."""

    text: str
    first: int
    stop: int
    peaks: list[float]  # the best log probability of each token
    mean: float  # of the path's log probabilities, over those frames and one more at each side


def timed_words(
    text: str,
    path: Sequence[int],
    log_probs: Tensor,
    lang: Lang,
    frame_seconds: float,
    offset: float = 0.0,
    calibration: Calibration | None = None,
) -> list[Word]:
    """Returns the words of `text` with their confidences, and the times of their emissions from `offset` on.

    `path` has the class of each frame of `log_probs` (T, V), and spells `text`.
    """
    words = emitted_words(text, path, log_probs, lang)
    confidences = [math.exp(min(word.peaks)) for word in words]
    if calibration:
        confidences = calibrated(evidence_for(words), calibration).tolist()
    return [
        Word(
            word.text,
            round(offset + word.first * frame_seconds, 3),
            round(offset + word.stop * frame_seconds, 3),
            round(confidence, 3),
        )
        for word, confidence in zip(words, confidences, strict=True)
    ]


def evidence_for(words: Sequence[EmittedWord]) -> np.ndarray:
    return evidence_of([word.peaks for word in words], [word.mean for word in words])


def emitted_words(text: str, path: Sequence[int], log_probs: Tensor, lang: Lang) -> list[EmittedWord]:
    """Divides a path into its words. In a script without spaces, each token is one."""
    scores = log_probs.cpu()[torch.arange(len(path)), list(path)].tolist()
    runs = [
        list(frames) for label, frames in groupby(range(len(path)), path.__getitem__) if label != BLANK_ID
    ]
    labels = [path[frames[0]] for frames in runs]
    spans, names = lang.word_spans(labels), text.split()
    if not lang.lexicon and lang.config.kind != "word" and is_unspaced(names):
        spans, names = [slice(i, i + 1) for span in spans for i in range(span.start, span.stop)], []
    if len(names) != len(spans):
        names = [lang.decode(labels[span]) for span in spans]
    words = []
    for name, span in zip(names, spans, strict=True):
        first, stop = runs[span][0][0], runs[span][-1][-1] + 1
        peaks = [max(scores[frame] for frame in frames) for frames in runs[span]]
        words.append(EmittedWord(name, first, stop, peaks, fmean(scores[max(0, first - 1) : stop + 1])))
    return words
