"""Beam search with flashlight, which asks the whole n-gram model for each word as it goes."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from flashlight.lib.text.decoder import CriterionType, LexiconDecoder, LexiconDecoderOptions
from torch import Tensor

from ballast.config.schema import DecodeConfig
from ballast.decode.graph.folder import GraphInfo
from ballast.decode.graph.spelling import Spelling
from ballast.decode.graph.trie import Guest, WordTrie
from ballast.decode.hypotheses import Hypothesis, SearchResult
from ballast.decode.plan import Weights
from ballast.text.lang import BLANK_ID, Lang

_FLOOR = -500.0  # of a log probability
_TOKENS_TRIED = 12  # the likeliest of each frame
_BLANK_SHARE = 0.5  # of the frames, as the prior has it; the tuned weights make up for the true share
_USUAL_UNKNOWN_SHARE, _LEAST_UNKNOWN_SHARE = 0.01, 0.001
_COST_PER_LETTER = 1.0  # of an unknown word, as -log10 of a probability


class BeamSearch:
    """Searches the words of a graph folder, and those outside it that the model spells by itself."""

    def __init__(self, folder: Path, lang: Lang) -> None:
        self._info, self._lang = GraphInfo.read(folder, lang), lang
        self.space = None if self._info.of_tokens else lang.space
        self.words = WordTrie(folder, self._info, () if self.space is None else (self.space,))
        # What flashlight may stay on between words: the space, or else a column that `_emissions` adds.
        self._between = len(lang.tokens) if self.space is None else self.space

    def __call__(
        self,
        log_probs: Sequence[Tensor],
        config: DecodeConfig,
        trials: Sequence[Weights],
        prior_weight: float,
        hotwords: Mapping[Spelling, Guest] | None = None,
    ) -> list[SearchResult]:
        """Searches log probabilities, (T, V) each, with the first of `trials`, and rescores with the rest."""
        options = LexiconDecoderOptions(
            beam_size=config.hypotheses,
            beam_size_token=_TOKENS_TRIED,
            beam_threshold=config.beam,
            lm_weight=trials[0].lm_weight * math.log(10),
            word_score=-trials[0].word_penalty,
            unk_score=-math.inf,
            sil_score=0,
            log_add=True,
            criterion_type=CriterionType.CTC,
        )
        words, results = self.words, []
        decoder = LexiconDecoder(options, words.trie, words.model, self._between, BLANK_ID, -1, [], False)
        with words.hosting(hotwords or {}):
            for scores in log_probs:
                scores_of = _usable(scores.cpu().numpy())
                with words.hosting(self._unknown_words(scores_of)):
                    emissions = self._emissions(scores_of, prior_weight)
                    found = decoder.decode(emissions.ctypes.data, *emissions.shape)
                    results.append(self._result(found, len(scores), trials, config.nbest))
        return results

    @cached_property
    def _log_prior(self) -> np.ndarray:
        """How often each class is a frame's, going by the tokens of the transcripts."""
        counts = np.array(self._info.token_counts, dtype=np.float32)
        shares = (1 - _BLANK_SHARE) * counts / max(1, counts.sum()) + 0.02 / len(counts)
        shares[BLANK_ID] = _BLANK_SHARE
        return np.log(shares / _BLANK_SHARE)

    def _emissions(self, log_probs: np.ndarray, prior_weight: float) -> np.ndarray:
        """Returns the scores as flashlight takes them: (T + 1, V) with a space, and else (T, V + 1)."""
        scores = log_probs - prior_weight * self._log_prior
        if self.space is not None:  # one more frame gives the last word its space
            last = np.where(np.isin(np.arange(scores.shape[1]), (BLANK_ID, self.space)), 0, _FLOOR)
            return np.vstack([scores, last]).astype(np.float32, order="C")
        # flashlight leaves a word on the first frame of its last token, and cannot repeat that token. So it
        # gets a class that means "the token of the frame before, again".
        repeats = np.zeros(len(scores))
        repeats[1:] = np.exp(log_probs[:-1, 1:] + scores[1:, 1:]).sum(axis=1)
        return np.column_stack([scores, np.log(repeats + math.exp(_FLOOR))]).astype(np.float32, order="C")

    def _unknown_words(self, log_probs: np.ndarray) -> dict[Spelling, Guest]:
        """Returns the greedy path's words that the language model lacks, each at the cost of spelling it."""
        if self._info.of_tokens or self._lang.config.kind == "word":  # neither spells anything
            return {}
        share = self._info.unknown_share
        cost = -math.log10(_USUAL_UNKNOWN_SHARE if share is None else max(share, _LEAST_UNKNOWN_SHARE))
        labels = [label for label, _ in groupby(log_probs.argmax(axis=1).tolist()) if label != BLANK_ID]
        return {
            spelling: Guest(word, cost + _COST_PER_LETTER * len(word))
            for spelling, word in self._lang.spelled_words(labels)
            if spelling not in self.words
        }

    def _result(
        self, found: Sequence[Any], frames: int, trials: Sequence[Weights], count: int
    ) -> SearchResult:
        """Reads flashlight's final hypotheses, which come best first."""
        if len(trials) == 1 and not count:
            return SearchResult([self._hypothesis(found[0], frames)])
        own, rows = trials[0], [(f.score, f.lmScore * math.log(10), f.words) for f in found]
        scores, lm_scores, words = np.array([(a, b, len(w) - w.count(-1)) for a, b, w in rows]).T
        places = [
            int(
                (
                    scores
                    + (t.lm_weight - own.lm_weight) * lm_scores
                    - (t.word_penalty - own.word_penalty) * words
                ).argmax()
            )
            for t in trials
        ]
        hypotheses = {place: self._hypothesis(found[place], frames) for place in set(places)}
        nbest: dict[str, float] = {}
        for each in found:
            if len(nbest) < count:
                nbest.setdefault(self._hypothesis(each, frames).text, each.score)
        return SearchResult([hypotheses[place] for place in places], list(nbest.items()))

    def _hypothesis(self, found: Any, frames: int) -> Hypothesis:
        # flashlight adds a place at each end.
        path = [BLANK_ID if token == len(self._lang.tokens) else token for token in found.tokens[1:-1]]
        words, start = [], 0
        for end, label in enumerate(found.words[1:-1], start=1):
            if label >= 0:
                words.append(self.words.text_of(label, filter(None, path[start:end])))
                start = end
        path[start:] = [BLANK_ID] * (len(path) - start)  # the audio may end inside a word
        if self._info.of_tokens:
            return Hypothesis(
                self._lang.decode([self._lang.labels[t] for w in words for t in w.split()]), path[:frames]
            )
        return Hypothesis(" ".join(words), path[:frames])


def _usable(log_probs: np.ndarray) -> np.ndarray:
    """Bounds log probabilities (T, V) from below, and makes a frame with a NaN a blank."""
    blank = np.where(np.arange(log_probs.shape[1]) == BLANK_ID, 0, _FLOOR)
    return np.where(np.isnan(log_probs).any(axis=1, keepdims=True), blank, log_probs.clip(_FLOOR, 0))
