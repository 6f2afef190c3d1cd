"""Segments one recording: by its document, or else by what the model hears."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from statistics import fmean

import numpy as np

from ballast.decode.documents.matching import FoundWord, Match, spoken_words
from ballast.decode.documents.passages import Break, WrittenWord
from ballast.decode.words import Word
from ballast.segmentation.cutting import Limits, Place, cut
from ballast.text.normalisation import is_unspaced

_LEAST_MATCH = 0.2  # of the text or of the speech, below which a document belongs to another recording
_LONGEST_SENTENCES = 60  # words, on average


@dataclass(frozen=True)
class Piece:
    """A stretch of a recording and its text. It is kept, unless it has a `reason`."""

    start: float
    end: float
    text: str = ""  # normalised
    original: str = ""
    score: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class Segmentation:
    """A recording's segments, and all that was left out of them, in the order of time."""

    seconds: float
    pieces: list[Piece] = field(default_factory=list)
    is_model_labelled: bool = False

    @property
    def kept(self) -> list[Piece]:
        return [piece for piece in self.pieces if not piece.reason]


def by_model(words: Sequence[Word], seconds: float, limits: Limits) -> Segmentation:
    """Cuts the words that a model has heard. A segment's score is their mean confidence."""
    space, pieces = "" if is_unspaced(word.text for word in words) else " ", []
    kinds = [Break.SENTENCE if word.text[-1:] in ".!?\u3002" else Break.NONE for word in words]
    for part, start, end, reason in _parts(words, [Break.SENTENCE, *kinds], None, None, seconds, limits):
        text, score = space.join(word.text for word in words[part]), fmean(w.confidence for w in words[part])
        pieces.append(Piece(start, end, text, text, round(score, 3), reason))
    return Segmentation(seconds, pieces, is_model_labelled=True)


def by_document(
    document: str,
    written: Sequence[WrittenWord],
    match: Match,
    levels: np.ndarray,
    seconds: float,
    limits: Limits,
) -> Segmentation:
    """Cuts the words of a document that were found, and lists the gaps on both sides."""

    def quoted(first: int, stop: int) -> str:
        return " ".join(document[written[first].start : written[stop - 1].end].split())

    def unspoken(first: int, stop: int, time: float) -> Iterator[Piece]:
        if first < stop:
            is_spelt = any(word.spellings for word in written[first:stop])
            yield Piece(
                time, time, original=quoted(first, stop), reason="not_spoken" if is_spelt else "unspellable"
            )

    tokens = sum(len(found.spelling.labels) for found in match.words)
    if len(match.words) < _LEAST_MATCH * len(written) and tokens <= _LEAST_MATCH * (
        tokens + match.is_other.sum()
    ):
        share = round(len(match.words) / len(written), 3)
        return Segmentation(
            seconds, [Piece(0, seconds, "", quoted(0, len(written)), share, "wrong_document")]
        )
    spoken, pieces, number = spoken_words(match, levels), list[Piece](), 0
    has_sentences = _LONGEST_SENTENCES * sum(word.break_after == Break.SENTENCE for word in written) > len(
        written
    )
    # The words of a run follow each other both in the document and in the speech.
    for key, group in groupby(range(len(spoken)), lambda at: (found := spoken[at][0]) and found.number - at):
        places = list(group)
        words = [spoken[at][1] for at in places]
        if key is None:
            pieces += [Piece(word.start, word.end, word.text, reason="not_in_text") for word in words]
            continue
        run = [found for at in places if (found := spoken[at][0])]
        pieces += unspoken(number, run[0].number, words[0].start)
        before = spoken[places[0] - 1][1] if places[0] else None
        after = spoken[places[-1] + 1][1] if places[-1] + 1 < len(spoken) else None
        kinds = [
            written[run[0].number - 1].break_after,
            *(written[found.number].break_after for found in run),
        ]
        # Where a sentence is found only in part, the word beyond that part may be spoken but not recognised.
        if has_sentences:
            before = words[0] if kinds[0] == Break.NONE else before
            after = words[-1] if kinds[-1] == Break.NONE else after
        for part, start, end, reason in _parts(words, kinds, before, after, seconds, limits):
            original = quoted(run[part][0].number, run[part][-1].number + 1)
            pieces.append(
                Piece(start, end, _text_of(run[part], written), original, _score(run[part]), reason)
            )
        number = run[-1].number + 1
    return Segmentation(seconds, [*pieces, *unspoken(number, len(written), seconds)])


def _parts(
    words: Sequence[Word],
    kinds: list[Break],
    before: Word | None,
    after: Word | None,
    seconds: float,
    limits: Limits,
) -> Iterator[tuple[slice, float, float, str]]:
    """Yields each segment of a run, and each stretch that is left over: its words, times and reason."""
    if not words:
        return
    # A recording's ends are as good as pauses.
    edges = [before.end if before else -1.0, *(time for w in words for time in (w.start, w.end))]
    edges.append(after.start if after else seconds + 1)
    places = [Place(*place) for place in zip(edges[::2], edges[1::2], kinds, strict=True)]
    cuts = {each.first: each for each in cut(places, limits)}
    for first, stop in pairwise(sorted({0, len(words), *cuts, *(each.stop for each in cuts.values())})):
        start, end = (
            (cuts[first].start, cuts[first].end)
            if first in cuts
            else (words[first].start, words[stop - 1].end)
        )
        reason = "" if first in cuts else "too_short" if end - start < limits.shortest else "no_pause"
        yield slice(first, stop), round(max(0.0, start), 3), round(min(end, seconds), 3), reason


def _text_of(run: Sequence[FoundWord], written: Sequence[WrittenWord]) -> str:
    """Returns the normalised text. In a script without spaces, it keeps the document's own spacing."""
    if not is_unspaced(found.spelling.text for found in run):
        return " ".join(found.spelling.text for found in run)
    spaces = (" " * (written[one.number].end < written[other.number].start) for one, other in pairwise(run))
    return "".join(space + found.spelling.text for space, found in zip(["", *spaces], run, strict=True))


def _score(run: Sequence[FoundWord]) -> float:
    """Returns how likely a token of the text is, on average, against what the model would choose."""
    return round(math.exp(-sum(found.cost for found in run) / sum(len(f.spelling.labels) for f in run)), 3)
