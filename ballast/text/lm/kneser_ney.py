"""Estimates an n-gram model with modified Kneser-Ney smoothing, from one text or as a mixture of two.

All the n-grams of both texts share one set of sorted arrays, so millions of them cost no Python objects.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from ballast.errors import InputError
from ballast.text.lm.arpa import END, LOWEST, START, UNKNOWN, Entry

MAX_WORDS = 100_000_000
VOCABULARY = 200_000  # the commonest words of the added text; the transcripts' words are always kept
_CUT_FROM = 1_000_000  # words of added text, from which its n-grams of three or more must occur twice
_USUAL_WEIGHT, _LEAST_WEIGHT = 0.5, 0.01
_USUAL_DISCOUNTS = (0.5, 1.0, 1.5)
_UNKNOWN, _START, _END = range(3)
_CHUNK = 100_000

Sentences = Iterable[Sequence[str]]


@dataclass(frozen=True)
class _Table:
    """The n-grams of one order. Each is known by its row."""

    keys: np.ndarray  # sorted: the row of its history x the size of the vocabulary + its last word
    histories: np.ndarray  # rows of the table below; all 0 for unigrams
    suffixes: np.ndarray  # likewise, for the n-gram without its first word
    counts: list[np.ndarray]  # in each text


@dataclass(frozen=True)
class _Estimate:
    """One text's model, for the n-grams of both. Each list has an array for each order."""

    probabilities: list[np.ndarray]
    backoffs: list[np.ndarray]  # by the row of the history


class Mixture:
    """A model of `transcripts`, interpolated with one of `text` if that has any words.

    `weight` is the transcripts' share, which is chosen to make `dev` likeliest.
    """

    def __init__(self, transcripts: Sentences, text: Sentences, dev: Sentences, order: int) -> None:
        self.words, streams = _number_words(transcripts, text)
        self.text_words = int((streams[1] > _END).sum() + (streams[1] == _UNKNOWN).sum())
        self._tables = _count(streams[: 1 + bool(self.text_words)], len(self.words), order)
        estimates = [_estimate(self._tables, source) for source in range(len(self._tables[0].counts))]
        self.weight = self._choose_weight(estimates, dev) if self.text_words else 1.0
        self._own = estimates[0]
        self._probabilities = [
            self.weight * own + (1 - self.weight) * other
            for own, other in zip(estimates[0].probabilities, estimates[-1].probabilities, strict=True)
        ]

    def entries(self) -> Iterator[Entry]:
        """Yields the mixture as one back-off model."""
        words, size = np.array(self.words, dtype=object), len(self.words)
        for level, probabilities in enumerate(self._probabilities):
            scores, backoffs, kept = _log10(probabilities), _log10(self._backoffs(level)), self._kept(level)
            for start in range(0, len(kept), _CHUNK):
                rows = chunk = kept[start : start + _CHUNK]
                columns = []
                for table in self._tables[level::-1]:
                    columns.append(words[table.keys[rows] % size].tolist())
                    rows = table.histories[rows]
                ngrams = zip(*columns[::-1], strict=True)
                yield from zip(ngrams, scores[chunk].tolist(), backoffs[chunk].tolist(), strict=True)

    def start(self, shape: tuple[int, ...]) -> np.ndarray:
        """Returns contexts for `advance`, (*shape, orders), at the start of a sentence."""
        return np.broadcast_to([_START] + [-1] * (len(self._tables) - 1), (*shape, len(self._tables)))

    def advance(self, contexts: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the probabilities of `words[ids]` in these contexts, and the contexts after them.

        It asks only the model of the transcripts.
        """
        rows, found = [ids], self._own.probabilities[0][ids]
        for level in range(1, len(self._tables)):
            row, found = self._look_up(self._own, level, contexts[..., level - 1], ids, found)
            rows.append(row)
        return found, np.stack(rows, axis=-1)

    def end(self, contexts: np.ndarray) -> np.ndarray:
        """Returns the probabilities that the sentence ends in these contexts."""
        return self.advance(contexts, np.full(contexts.shape[:-1], _END))[0]

    def _kept(self, level: int) -> np.ndarray:
        counts = self._tables[level].counts
        if level < 2 or self.text_words < _CUT_FROM:
            return np.arange(len(counts[0]))
        return np.flatnonzero((counts[0] > 0) | (counts[1] > 1))

    def _backoffs(self, level: int) -> np.ndarray:
        """Returns the weights that make each history's probabilities sum to 1, after mixing and cutting."""
        size = len(self._tables[level].keys)
        if level + 1 == len(self._tables):
            return np.ones(size)
        above, kept = self._tables[level + 1], self._kept(level + 1)
        own, lower = self._probabilities[level + 1][kept], self._probabilities[level][above.suffixes[kept]]
        left, left_below = (1 - np.bincount(above.histories[kept], p, size) for p in (own, lower))
        return np.maximum(left, 1e-12) / np.maximum(left_below, 1e-12)

    def _choose_weight(self, estimates: Sequence[_Estimate], dev: Sentences) -> float:
        numbers = {word: number for number, word in enumerate(self.words)}
        stream = [n for words in dev for n in (_START, *(numbers.get(w, _UNKNOWN) for w in words), _END)]
        ids = np.array(stream, dtype=np.int64)
        if not (ids > _END).any():
            return _USUAL_WEIGHT
        own, other = (self._probabilities_of(ids, estimate)[ids >= _END] for estimate in estimates)
        weights = np.linspace(_LEAST_WEIGHT, 1 - _LEAST_WEIGHT, 99).round(2).tolist()
        return float(max(weights, key=lambda weight: np.log(weight * own + (1 - weight) * other).sum()))

    def _probabilities_of(self, ids: np.ndarray, estimate: _Estimate) -> np.ndarray:
        """Returns the probability of each word of a stream, given those before it."""
        rows, found = ids, estimate.probabilities[0][ids]
        for level in range(1, len(self._tables)):
            rows, found = self._look_up(
                estimate, level, np.where(ids == _START, -1, np.roll(rows, 1)), ids, found
            )
        return found

    def _look_up(
        self, estimate: _Estimate, level: int, histories: np.ndarray, ids: np.ndarray, below: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows of n-grams, or -1, and their probabilities, given those of the order below."""
        table, keys = self._tables[level], histories.astype(np.int64) * len(self.words) + ids
        rows = np.searchsorted(table.keys, keys).clip(max=len(table.keys) - 1)
        rows = np.where(table.keys[rows] == keys, rows, -1)
        backed_off = below * np.where(histories < 0, 1, estimate.backoffs[level][histories])
        return rows, np.where(rows < 0, backed_off, estimate.probabilities[level][rows])


def _number_words(transcripts: Sentences, text: Sentences) -> tuple[list[str], list[np.ndarray]]:
    """Returns the vocabulary, and each text as a stream of its numbers, with <s> and </s>."""
    numbers: dict[str, int] = defaultdict(count(_END + 1).__next__, {UNKNOWN: 0, START: 0, END: 0})
    streams, sizes = [array("i"), array("i")], []
    for stream, sentences in zip(streams, (transcripts, text), strict=True):
        total = 0
        for sentence in sentences:
            stream.append(_START)
            stream.extend(map(numbers.__getitem__, sentence))
            stream.append(_END)
            if (total := total + len(sentence)) > MAX_WORDS:
                raise InputError(
                    f"the language model's text has more than the limit of {MAX_WORDS:,} words; "
                    "use a part of it, or train a model with another tool and give it as graph.arpa."
                )
        sizes.append(len(numbers))
    words, ids = list(numbers), [np.array(stream, dtype=np.int32) for stream in streams]
    commonest = np.argsort(-np.bincount(ids[1], minlength=len(words)), kind="stable")[:VOCABULARY]
    kept = np.union1d(np.arange(sizes[0]), commonest)
    renumbered = np.zeros(len(words), np.int32)
    renumbered[kept] = np.arange(len(kept))
    return [words[number] for number in kept], [renumbered[stream] for stream in ids]


def _count(streams: Sequence[np.ndarray], size: int, order: int) -> list[_Table]:
    ids, ends = np.concatenate(streams), np.cumsum([len(stream) for stream in streams])[:-1]

    def counts(rows: np.ndarray, length: int) -> list[np.ndarray]:
        return [
            np.bincount(part[part >= 0], minlength=length).astype(np.int32) for part in np.split(rows, ends)
        ]

    zeros, rows = np.zeros(size, np.int32), ids  # the row of the n-gram that ends at each place, or -1
    tables = [_Table(np.arange(size), zeros, zeros, counts(np.where(ids == _START, -1, ids), size))]
    for _ in range(1, order):
        histories = np.roll(rows, 1)
        fits = (histories >= 0) & (ids != _START)
        if not fits.any():  # every sentence is shorter than this order
            break
        keys, found = np.unique(histories[fits].astype(np.int64) * size + ids[fits], return_inverse=True)
        suffixes = np.empty(len(keys), np.int32)
        suffixes[found] = rows[fits]
        rows = np.full(len(ids), -1, np.int32)
        rows[fits] = found
        tables.append(_Table(keys, (keys // size).astype(np.int32), suffixes, counts(rows, len(keys))))
    return tables


def _estimate(tables: Sequence[_Table], source: int) -> _Estimate:
    estimate, below = _Estimate([], []), np.array([1 / (len(tables[0].keys) - 1)])
    for level, table in enumerate(tables):
        counts = table.counts[source]
        if level + 1 < len(tables):
            # A lower order counts the words that precede an n-gram. None precedes one that starts with <s>.
            above = tables[level + 1]
            preceding = np.bincount(above.suffixes[above.counts[source] > 0], minlength=len(counts))
            counts = np.where(preceding > 0, preceding, counts)
        discounts = _discounts(counts)[np.minimum(counts, 3)]
        totals, freed = (np.bincount(table.histories, part, len(below)) for part in (counts, discounts))
        backoffs = np.where(totals > 0, freed / np.maximum(totals, 1), 1)
        own = (counts - discounts) / np.maximum(totals, 1)[table.histories]
        below = own + backoffs[table.histories] * below[table.suffixes]
        if not level:
            below[_START] = 0
        estimate.probabilities.append(below)
        estimate.backoffs.append(backoffs)
    return estimate


def _discounts(counts: np.ndarray) -> np.ndarray:
    """Returns what is taken off a count of 0, 1, 2, and 3 or more, by Chen and Goodman's estimate."""
    times = np.bincount(np.minimum(counts, 5), minlength=6)  # how many n-grams have each count
    if times[1:5].all():
        scale = times[1] / (times[1] + 2 * times[2])
        found = [n - (n + 1) * scale * times[n + 1] / times[n] for n in (1, 2, 3)]
        if min(found) > 0:
            return np.array([0, *found])
    return np.array([0, *_USUAL_DISCOUNTS])  # the text is too small or too regular for the estimate


def _log10(values: np.ndarray) -> np.ndarray:
    return np.log10(np.maximum(values, 10**LOWEST))
