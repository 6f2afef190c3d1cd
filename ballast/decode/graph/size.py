"""Estimates the size of k2's graph before it is compiled."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ballast.decode.graph.spelling import Spelling
from ballast.text.lm.ngrams import History, Ngrams

# CTC makes two states of each, for after a token and after a blank. Three arcs stay within that pair, and
# each arc that leaves it is doubled.
_COPIES, _INNER_ARCS = 2, 3


def arcs_by_history(
    model: Ngrams, spellings: Mapping[str, Sequence[Spelling]], has_space: bool
) -> dict[History, int]:
    """Returns the arcs that each history of the model adds to the graph."""
    arcs = {}
    for history, words in model.scores.items():
        following = [variant for word in words for variant in spellings.get(word, ())]
        # Words share their beginnings. Once a word is certain, its rest belongs to the history that follows.
        beginnings = Counter(v[:length] for v in following for length in range(1, len(v) + 1))
        shared = sum(count > 1 for count in beginnings.values())
        ends = spellings.get(history[-1], ()) if history else following
        rest = sum(len(variant) + has_space for variant in ends)
        # Each token that can come before the history needs an arc to each that can come after it. For the
        # empty history, that is up to the square of all tokens.
        pairs = len({variant[-1] for variant in ends}) * len({variant[0] for variant in following})
        # k2 has no empty arcs, so a word's arc is repeated for each history that it can back off to.
        leaving = _COPIES * len(following) * (len(history) + 1)
        arcs[history] = (0 if has_space else pairs) + (_COPIES + _INNER_ARCS) * (shared + rest) + leaving
    return arcs
