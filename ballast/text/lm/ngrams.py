"""A back-off n-gram model, or a part of one, as dictionaries: for k2's graph, and for perplexity."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field

from ballast.text.lm.arpa import END, MAX_ORDER, START, Entry

History = tuple[str, ...]


@dataclass
class Ngrams:
    """A back-off n-gram model: word scores and back-off weights by history, as natural logarithms."""

    scores: dict[History, dict[str, float]] = field(default_factory=dict)
    backoffs: dict[History, float] = field(default_factory=dict)

    def context(self, words: History) -> tuple[History, float]:
        """Returns the longest suffix of `words` that has n-grams, and the score for backing off to it."""
        score = 0.0
        while words and words not in self.scores:
            words, score = words[1:], score + self.backoffs.get(words, 0.0)
        return words, score

    def end_score(self, history: History) -> float:
        """Returns the score of ending the sentence after `history`, by the best of all back-off paths.

        A model without </s> lets a sentence end anywhere.
        """
        own = self.scores.get(history, {}).get(END, -math.inf if history else 0.0)
        return max(own, self.backoffs.get(history, 0.0) + self.end_score(history[1:])) if history else own

    def score(self, history: History, word: str) -> float:
        """Returns the score of a word that has a unigram, backing off only where it must."""
        if word in self.scores.get(history, ()):
            return self.scores[history][word]
        return self.backoffs.get(history, 0.0) + self.score(history[1:], word)

    def perplexity(self, sentences: Iterable[Sequence[str]]) -> float:
        """Returns the perplexity per word and end of sentence. As in SRILM, unknown words do not count."""
        scores = [
            self.score(ngram[:-1], ngram[-1])
            for ngram in _longest_ngrams(sentences)
            if ngram[-1] in self.scores[()]
        ]
        return math.exp(-sum(scores) / len(scores))

    def prune(self, cost_of: Callable[[History, dict[str, float]], int], budget: int) -> int:
        """Removes the histories with the fewest n-grams until the rest fit `budget`, and returns how many.

        A history that is removed backs off to the distribution of a shorter one, which still sums to 1.
        """
        forgotten = 0
        for history in sorted(self.scores, key=lambda h: (bool(h), -len(self.scores[h]), len(h), h)):
            budget -= cost_of(history, self.scores[history])
            if budget < 0 and history:
                del self.scores[history]
                self.backoffs.pop(history, None)
                forgotten += 1
        return forgotten


def collect(
    entries: Iterable[Entry], form_of: Callable[[str], str | None], wanted: Container[History] | None = None
) -> Ngrams:
    """Returns the model of `entries`; with `wanted`, only its unigrams and those n-grams.

    `form_of` gives the form in which a word is written, or None to leave it out with all its n-grams.
    """
    model, forms = Ngrams(), {START: START, END: END}
    for words, score, backoff in entries:
        if len(words) == 1 and words[0] not in forms:
            forms[words[0]] = form_of(words[0]) or ""
        ngram = tuple(map(forms.__getitem__, words))
        if (wanted is None or len(ngram) == 1 or ngram in wanted) and all(ngram):
            following, score = model.scores.setdefault(ngram[:-1], {}), score * math.log(10)
            if score > following.get(ngram[-1], -math.inf):  # changing the case can merge two words
                following[ngram[-1]] = score
                if backoff:
                    model.backoffs[ngram] = backoff * math.log(10)
    return model


def ngrams_in(sentences: Iterable[Sequence[str]]) -> set[History]:
    """Returns all the n-grams that a model of any order could use to score these sentences."""
    return {ngram[start:] for ngram in _longest_ngrams(sentences) for start in range(len(ngram))}


def _longest_ngrams(sentences: Iterable[Sequence[str]]) -> list[History]:
    padded = ((START, *words, END) for words in sentences)
    return [words[max(0, end - MAX_ORDER) : end] for words in padded for end in range(2, len(words) + 1)]
