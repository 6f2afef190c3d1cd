"""Finds where each word of a document is spoken, in time and memory that grow in line with the length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import numpy as np

from ballast.decode.documents.anchors import find_anchors
from ballast.decode.documents.gapped_path import MOST_COST, OTHER_SPEECH, SPEECH_COST, gapped_path
from ballast.decode.documents.passages import Break, Spelling, WrittenWord
from ballast.decode.edges import cover
from ballast.decode.words import Word
from ballast.text.lang import BLANK_ID, Lang

_PIECE_SECONDS = 4.0  # at least
# Of a long stretch in which nothing matches, only the two ends are aligned.
_MOST_CELLS, _END_SECONDS, _END_WORDS = 20_000_000, 30, 150


@dataclass(frozen=True, slots=True)
class FoundWord:
    """The document's word of this `number`, emitted in the frames `first` to `last`."""

    number: int
    spelling: Spelling
    first: int
    last: int
    cost: float  # of those frames, and of the blanks before them
    confidence: float  # the peak probability of its least likely token


@dataclass(frozen=True)
class Match:
    """The words of a document that were found in a recording, and what else the model heard there."""

    words: list[FoundWord]
    best: np.ndarray  # (T,): the best class of each frame
    is_other: np.ndarray  # (T,): whether it starts a token of speech that the document lacks
    lang: Lang
    frame_seconds: float

    def heard(self, frames: slice = slice(None)) -> list[int]:
        """Returns the labels of the best path through those frames."""
        return [label for label, _ in groupby(self.best[frames].tolist()) if label != BLANK_ID]


def spoken_words(match: Match, levels: np.ndarray) -> list[tuple[FoundWord | None, Word]]:
    """Returns the found words with times that cover them, and each stretch of other speech as one more."""

    def word(text: str, first: int, last: int, confidence: float) -> Word:
        return Word(text, first * match.frame_seconds, (last + 1) * match.frame_seconds, round(confidence, 3))

    timed: list[tuple[int, FoundWord | None, Word]] = [
        (f.first, f, word(f.spelling.text, f.first, f.last, f.confidence)) for f in match.words
    ]
    others, firsts = np.flatnonzero(match.is_other), np.array([found.first for found in match.words])
    for frames in (
        np.split(others, 1 + np.flatnonzero(np.diff(firsts.searchsorted(others)))) if len(others) else ()
    ):
        first, last = int(frames[0]), int(frames[-1])
        timed.append(
            (first, None, word(match.lang.decode(match.heard(slice(first, last + 1))), first, last, 0))
        )
    timed.sort(key=lambda item: item[0])
    return list(zip((item[1] for item in timed), cover([item[2] for item in timed], levels), strict=True))


def match_document(
    log_probs: np.ndarray, words: Sequence[WrittenWord], lang: Lang, frame_seconds: float
) -> Match:
    """Aligns `words` with a recording's log probabilities (T, V)."""
    return _Matcher(log_probs, words, lang, frame_seconds).match()


class _Matcher:
    """Cuts a recording and its document into pieces at their anchors, and aligns each piece."""

    def __init__(
        self, log_probs: np.ndarray, words: Sequence[WrittenWord], lang: Lang, seconds: float
    ) -> None:
        self._log_probs, self._words, self._frame_seconds = log_probs, words, seconds
        self._lang = lang
        self._silent = [BLANK_ID, *lang.separators]
        blocks = np.array_split(log_probs, 1 + len(log_probs) // 10_000)  # as float16 is slow to compare
        self._best = np.concatenate([block.astype(np.float32).argmax(axis=1) for block in blocks])
        self._is_onset = ~np.isin(self._best, self._silent) & (np.diff(self._best, prepend=BLANK_ID) != 0)

    def match(self) -> Match:
        found, is_other = list[FoundWord](), self._is_onset.copy()
        for (start, first), (end, stop) in pairwise(self._cuts()):
            frames, numbers = np.arange(start, end), list(range(first, stop))
            states = 2 * sum(len(self._spellings(number)[0].labels) for number in numbers)
            if len(frames) * states > _MOST_CELLS:
                edge = round(_END_SECONDS / self._frame_seconds)
                frames = np.delete(frames, slice(edge, -edge))
                del numbers[_END_WORDS:-_END_WORDS]
            found += self._align(frames, numbers, first, is_other)
        return Match(found, self._best, is_other, self._lang, self._frame_seconds)

    def _spellings(self, number: int) -> list[Spelling]:
        return self._words[number].spellings or [Spelling("", ())]

    def _cuts(self) -> Iterator[tuple[int, int]]:
        """Yields the first frame and the first word of each piece, and then the ends."""
        labels = [self._spellings(number)[0].labels for number in range(len(self._words))]
        starts = accumulate(map(len, labels), initial=0)
        word_at = {start: number for number, start in enumerate(starts)}
        onsets, last = np.flatnonzero(self._is_onset), 0
        yield 0, 0
        for at, place in find_anchors(
            self._best[onsets].tolist(), [label for word in labels for label in word]
        ):
            if place in word_at and (onsets[at] - last) * self._frame_seconds >= _PIECE_SECONDS:
                yield (last := int(onsets[at])), word_at[place]
        yield len(self._best), len(self._words)

    def _align(
        self, frames: np.ndarray, numbers: list[int], first: int, is_other: np.ndarray
    ) -> Iterator[FoundWord]:
        """Yields the words that are found in a piece, and notes its other speech in `is_other`."""
        log_probs = np.nan_to_num(self._log_probs[frames].astype(np.float32), nan=-1e4)
        costs = np.full((len(frames), log_probs.shape[1] + 1), np.inf, np.float32)
        costs[:, :-1] = np.minimum(log_probs.max(axis=1, keepdims=True) - log_probs, MOST_COST)
        costs[:, BLANK_ID] = costs[:, self._silent].min(axis=1)  # a space is as good as a blank
        other = np.minimum(costs[:, BLANK_ID], SPEECH_COST * self._is_onset[frames])
        costs[1:][np.diff(frames) > 1] = np.inf  # no word runs across frames that were left out
        breaks = [
            self._words[number].break_after if number >= 0 else Break.SENTENCE
            for number in (first - 1, *numbers)
        ]
        chosen = [self._spellings(number)[0] for number in numbers]
        path = gapped_path(costs, other, [spelling.labels for spelling in chosen], breaks)
        # Each further way to read a number is tried in turn. A long piece is mostly gap, and not worth it.
        for place, number in enumerate(numbers if len(numbers) < _END_WORDS else ()):
            for spelling in self._spellings(number)[1:]:
                trial = [*chosen[:place], spelling, *chosen[place + 1 :]]
                if (
                    tried := gapped_path(costs, other, [each.labels for each in trial], breaks)
                ).cost < path.cost:
                    chosen, path = trial, tried
        is_other[frames] &= path.classes == OTHER_SPEECH
        taken = np.arange(len(frames)), path.classes.clip(min=0)
        spent = np.cumsum(np.where(path.classes == OTHER_SPEECH, 0, costs[taken]))
        emitting = np.flatnonzero(path.words >= 0)
        starts = np.flatnonzero(np.diff(path.classes, prepend=BLANK_ID)[emitting])  # of each token
        peaks = np.maximum.reduceat(log_probs[taken][emitting], starts).tolist() if len(starts) else []
        owners, token, before = path.words[emitting], 0, 0.0
        for place in np.unique(owners).tolist():
            low, high = np.searchsorted(owners, [place, place + 1])
            start, end, count = emitting[low], emitting[high - 1], len(chosen[place].labels)
            confidence = float(np.exp(min(peaks[token : token + count])))
            cost, before, token = float(spent[end]) - before, float(spent[end]), token + count
            yield FoundWord(
                numbers[place], chosen[place], int(frames[start]), int(frames[end]), cost, confidence
            )
