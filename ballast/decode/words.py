"""Words with their times and confidences, from a path through the frames."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from ballast.text.lang import BLANK_ID, Lang
from ballast.text.normalisation import is_unspaced


@dataclass(frozen=True)
class Word:
    """A recognised or aligned word, with its times in seconds and its confidence."""

    text: str
    start: float
    end: float
    confidence: float  # the peak probability of its least likely token


@dataclass(frozen=True)
class Transcript:
    """The text of a recording, and its words with their times."""

    text: str
    words: list[Word]


def timed_words(
    text: str, path: Sequence[int], log_probs: Tensor, lang: Lang, frame_seconds: float, offset: float = 0.0
) -> list[Word]:
    """Returns the words of `text` with their confidences, and the times of their emissions from `offset` on.

    `path` has the class of each frame of `log_probs` (T, V), and spells `text`.
    """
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
    return [
        Word(
            name,
            round(offset + runs[span][0][0] * frame_seconds, 3),
            round(offset + (runs[span][-1][-1] + 1) * frame_seconds, 3),
            round(math.exp(min(max(scores[frame] for frame in frames) for frames in runs[span])), 3),
        )
        for name, span in zip(names, spans, strict=True)
    ]
