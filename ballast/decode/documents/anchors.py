"""Finds places where a model has plainly heard the document, between which it can be aligned in pieces."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

_MOST_PLACES = 30  # at which an n-gram may stand in the text and still be of use
_SPARE_BITS = 8


def find_anchors(heard: Sequence[int], text: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yields pairs of places, rising in both strings of labels, that lie well inside a matching passage."""
    if not heard or not text:
        return
    size = _ngram_size(text)
    places = defaultdict(list)
    for at, ngram in enumerate(_ngrams(text, size)):
        places[ngram].append(at)
    pairs = [
        (at, place)
        for at, ngram in enumerate(_ngrams(heard, size))
        if len(found := places.get(ngram, ())) <= _MOST_PLACES
        for place in reversed(found)  # falling, so that a chain takes at most one of them
    ]
    for passage in _passages(_longest_chain(pairs), size):
        # Chance matches a phrase now and then, and makes a true passage a little longer.
        if len({at + step for at, _ in passage for step in range(size)}) >= 3 * size:
            first, last = passage[0][0], passage[-1][0]
            yield from ((at + 1, place + 1) for at, place in passage if first + size <= at < last)


def _ngram_size(text: Sequence[int]) -> int:
    """Returns a length at which a string of these labels is unlikely to be in the text by chance."""
    bits = -sum(count / len(text) * math.log2(count / len(text)) for count in Counter(text).values())
    return min(32, max(3, math.ceil((math.log2(len(text)) + _SPARE_BITS) / max(bits, 0.1))))


def _ngrams(labels: Sequence[int], size: int) -> Iterator[tuple[int, ...]]:
    return zip(*(labels[start:] for start in range(size)), strict=False)


def _longest_chain(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns the longest subsequence whose second members rise."""
    ends: list[int] = []  # the lowest on which a chain of each length ends
    lengths = []
    for _, place in pairs:
        length = bisect_left(ends, place)
        ends[length : length + 1] = [place]
        lengths.append(length)
    chain: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - len(chain) - 1:
            chain.append(pair)
    return chain[::-1]


def _passages(chain: list[tuple[int, int]], size: int) -> Iterator[list[tuple[int, int]]]:
    """Splits a chain wherever one side goes on without the other."""
    passage: list[tuple[int, int]] = []
    for at, place in chain:
        if passage:
            step, other = at - passage[-1][0], place - passage[-1][1]
            if step > 10 * size or abs(step - other) > 2 + 0.15 * step:
                yield passage
                passage = []
        passage.append((at, place))
    yield passage
