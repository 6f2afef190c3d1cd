"""Estimates the size of k2's graph before it is compiled."""

from collections.abc import Callable, Mapping, Sequence

from ballast.decode.graph.spelling import Spelling
from ballast.text.lm.ngrams import History, Ngrams

_ARCS_PER_TOKEN = 5  # of a spelling, once CTC's blanks and repeats are in


def arcs_of_history(
    spellings: Mapping[str, Sequence[Spelling]],
) -> Callable[[History, dict[str, float]], int]:
    """Returns a function that gives the arcs that a history adds, from the words that follow it."""
    starts = len({variant[0] for variants in spellings.values() for variant in variants})
    lengths = {word: _ARCS_PER_TOKEN * sum(map(len, variants)) for word, variants in spellings.items()}
    # k2 has no empty arcs, so a history needs an arc for each token that can start a word: once after a blank
    # and once after a token, and again for each shorter history that it can back off to.
    return lambda history, words: 2 * starts * max(1, len(history)) + sum(lengths.get(w, 0) for w in words)


def arcs_of_model(model: Ngrams, spellings: Mapping[str, Sequence[Spelling]], tokens: int) -> int:
    """Returns the arcs of the whole graph, or those of CTC's topology if that has more."""
    arcs = arcs_of_history(spellings)
    return max(tokens**2, sum(arcs(history, words) for history, words in model.scores.items()))
