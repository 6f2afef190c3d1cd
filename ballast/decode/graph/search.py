"""Beam search through the graph with k2, and what can be read from its lattices."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ballast.config.schema import DecodeConfig
from ballast.criteria.ctc import TorchCtc
from ballast.decode.graph.compile import Graph
from ballast.decode.hypotheses import Fallback, Hypothesis, SearchResult
from ballast.decode.plan import Weights
from ballast.decode.recogniser import greedy_hypothesis
from ballast.system.devices import import_k2
from ballast.text.lang import Lang

_FLOOR = -500.0  # of a log probability; k2's search aborts the process on far larger numbers
_WIDENINGS = (1, 2, 4)
_FEWEST_ACTIVE = 30


class GraphSearch:
    """Searches a graph at one pair of weights, widening the beam for an utterance that has no path."""

    def __init__(
        self, graph: Graph, lang: Lang, config: DecodeConfig, weights: Weights, device: torch.device
    ) -> None:
        self._k2, self._graph, self._lang = import_k2(device), graph, lang
        self._config, self._weights = config, weights
        fsa = graph.to_fsa(device)
        fsa.lm_scores, fsa.word_counts = fsa.scores.clone(), graph.word_splits.diff().float().to(device)
        fsa.scores = weights.lm_weight * fsa.lm_scores - weights.word_penalty * fsa.word_counts
        self._fsa = self._k2.create_fsa_vec([fsa])

    def __call__(self, log_probs: Sequence[Tensor], trials: Sequence[Weights] = ()) -> list[SearchResult]:
        """Searches log probabilities, (T, V) each, and rescores the lattices with each of `trials`."""
        trials, found = trials or [self._weights], {}
        for widening in _WIDENINGS:
            rows = [row for row, scores in enumerate(log_probs) if len(scores) and row not in found]
            if rows := sorted(rows, key=lambda row: -len(log_probs[row])):  # as k2 demands
                lattices = self._lattices([log_probs[row] for row in rows], widening)
                nbests = [self._nbest(lattices, place) for place in range(len(rows))]
                for row, nbest, *best in zip(rows, nbests, *self._best_paths(lattices, trials), strict=True):
                    if best[0].path:
                        found[row] = SearchResult(best, nbest, Fallback.WIDENED if widening > 1 else None)
        for row, scores in enumerate(log_probs):
            if row not in found:
                fallback = Fallback.GREEDY if len(scores) else None
                found[row] = SearchResult(
                    [greedy_hypothesis(scores, TorchCtc, self._lang)] * len(trials), fallback=fallback
                )
        return [found[row] for row in range(len(log_probs))]

    def _lattices(self, log_probs: Sequence[Tensor], widening: int) -> Any:
        padded = pad_sequence(list(log_probs), batch_first=True).nan_to_num(_FLOOR).clamp(_FLOOR, 0)
        segments = torch.tensor([[row, 0, len(s)] for row, s in enumerate(log_probs)], dtype=torch.int32)
        beam, most = widening * self._config.beam, widening * self._config.max_active
        lattices = self._k2.intersect_dense_pruned(
            self._fsa,
            self._k2.DenseFsaVec(padded.to(self._fsa.device), segments),
            search_beam=beam,
            output_beam=min(beam, self._config.lattice_beam),
            min_active_states=min(_FEWEST_ACTIVE, most - 1),
            max_active_states=most,
        )
        return lattices.to("cpu")

    def _best_paths(self, lattices: Any, trials: Sequence[Weights]) -> Iterator[list[Hypothesis]]:
        scores, own = lattices.scores.clone(), self._weights
        for trial in trials:
            lattices.scores = (
                scores
                + (trial.lm_weight - own.lm_weight) * lattices.lm_scores
                - (trial.word_penalty - own.word_penalty) * lattices.word_counts
            )
            paths = self._k2.shortest_path(lattices, use_double_scores=True)
            arcs = paths.arcs.shape().remove_axis(1).row_splits(1).tolist()  # where each path's arcs start
            classes, words = paths.labels.tolist(), paths.aux_labels.tolist()
            yield [
                Hypothesis(self._text([w for arc in words[first:end] for w in arc]), classes[first:end][:-1])
                for first, end in pairwise(arcs)
            ]

    def _nbest(self, lattices: Any, place: int) -> list[tuple[str, float]]:
        if not self._config.nbest:
            return []
        return [
            (self._text(words), score) for words, score in best_sequences(lattices[place], self._config.nbest)
        ]

    def _text(self, labels: Sequence[int]) -> str:
        words = [self._graph.words[label] for label in labels]
        return (
            self._lang.decode([self._lang.labels[w] for w in words])
            if self._graph.of_tokens
            else " ".join(words)
        )


def best_sequences(lattice: Any, count: int) -> Iterator[tuple[tuple[int, ...], float]]:
    """Yields the `count` best distinct word sequences of a lattice with their scores, by A* search.

    k2's own n-best lists will not do, since they are random draws.
    """
    if not lattice.num_arcs:
        return
    ends, scores = lattice.arcs.values()[:, 1].tolist(), lattice.scores.tolist()
    words, splits = lattice.aux_labels.tolist(), lattice.arcs.row_splits(1).tolist()
    final = len(splits) - 2
    ahead = [0.0] * (final + 1)  # the best score from each state on; states are in the order of time
    for state in reversed(range(final)):
        arcs = range(splits[state], splits[state + 1])
        ahead[state] = max((scores[arc] + ahead[ends[arc]] for arc in arcs), default=-torch.inf)
    frontier: list[tuple[float, int, tuple[int, ...], float]] = [(-ahead[0], 0, (), 0.0)]
    seen = set()
    while frontier and count:
        _, state, said, score = heapq.heappop(frontier)
        if (state, said) not in seen:
            seen.add((state, said))
            if state == final:
                count -= 1
                yield said, score
            for arc in range(splits[state], splits[state + 1]):
                total, end = score + scores[arc], ends[arc]
                heapq.heappush(frontier, (-total - ahead[end], end, (*said, *words[arc]), total))
