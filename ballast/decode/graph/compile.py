"""The decoding graph, TLG: CTC's topology, a lexicon and an n-gram grammar, composed by k2."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ballast.decode.graph.folder import REBUILD, TENSORS_FILE, GraphInfo
from ballast.errors import InputError
from ballast.storage.files import read_lines, write_lines
from ballast.storage.tensors import load_tensors, save_tensors
from ballast.system.devices import import_k2
from ballast.text.lang import Lang
from ballast.text.lm.arpa import START
from ballast.text.lm.ngrams import Ngrams

Spellings = Mapping[str, Sequence[tuple[int, ...]]]  # word -> its sequences of labels
_Arc = tuple[int, int, int, int, float]  # source, destination, input, output, score
_WORDS_FILE = "words.txt"
_CPU, _FINAL = torch.device("cpu"), -1


@dataclass(frozen=True)
class Graph:
    """A compiled decoding graph, held as plain tensors so that it can be stored without pickles."""

    arcs: Tensor  # (A, 4), as k2 lays them out; the scores are the language model's
    word_splits: Tensor  # (A + 1,): where the words of each arc start in `word_labels`
    word_labels: Tensor
    words: list[str]  # by label; 0 is no word
    of_tokens: bool  # its words are the model's tokens

    def to_fsa(self, device: torch.device) -> Any:
        """Returns the graph as a `k2.Fsa` on `device`, with the words as its `aux_labels`."""
        k2 = import_k2(device)
        shape = k2.ragged.create_ragged_shape2(self.word_splits, None, len(self.word_labels))
        return k2.Fsa(self.arcs.clone(), aux_labels=k2.RaggedTensor(shape, self.word_labels)).to(device)

    def save(self, folder: Path) -> None:
        """Writes the graph and its word list into a graph folder."""
        tensors = {"arcs": self.arcs, "word_splits": self.word_splits, "word_labels": self.word_labels}
        save_tensors(folder / TENSORS_FILE, tensors)
        write_lines(folder / _WORDS_FILE, (f"{word} {label}" for label, word in enumerate(self.words)))

    @classmethod
    def load(cls, folder: Path, lang: Lang) -> "Graph":
        """Reads a graph. Raises InputError if it is damaged, or was built for other tokens than `lang`'s."""
        info = GraphInfo.read(folder, lang)
        words = [line.split()[0] for _, line in read_lines(folder / _WORDS_FILE)]
        if len(words) != info.words:
            raise InputError(f"{folder / _WORDS_FILE} has been changed or damaged; {REBUILD}.")
        return cls(**load_tensors(folder / TENSORS_FILE), words=words, of_tokens=info.of_tokens)


def compile_graph(
    model: Ngrams, spellings: Spellings, tokens: int, space: int | None, of_tokens: bool
) -> Graph:
    """Composes CTC's topology, the lexicon of `spellings` and the grammar of `model` into a graph.

    `tokens` is the number of tokens, the blank included. `space` is the label that stands between words, if
    the tokens have one.
    """
    k2, words = import_k2(_CPU), ["<eps>", *spellings]
    labels = {word: label for label, word in enumerate(spellings, start=1)}
    lexicon = _fsa(k2, list(_lexicon_arcs(spellings, tokens, space)))
    grammar = _fsa(k2, list(_grammar_arcs(model, labels)))
    joined = k2.connect(k2.determinize(k2.connect(k2.compose(lexicon, grammar))))
    # The disambiguation symbols were needed only to determinise. They become epsilons, which are then
    # removed, because k2 consumes a frame on every arc.
    joined.labels = joined.labels.masked_fill(joined.labels >= tokens, 0)
    joined = k2.arc_sort(k2.connect(k2.remove_epsilon(joined)))
    graph = k2.arc_sort(k2.connect(k2.compose(k2.arc_sort(k2.ctc_topo(tokens - 1)), joined)))
    outputs = graph.aux_labels.remove_values_leq(0)
    return Graph(graph.arcs.values(), outputs.shape.row_splits(1), outputs.values, words, of_tokens)


def _lexicon_arcs(spellings: Spellings, first_mark: int, space: int | None) -> Iterator[_Arc]:
    """Yields the arcs of the lexicon transducer L, from tokens to words.

    Disambiguation symbols are numbered from `first_mark`. The first is for backing off, like Kaldi's #0. The
    others end homophones, and words that are prefixes of others.
    """
    every = [spelling for variants in spellings.values() for spelling in variants]
    prefixes = {spelling[:length] for spelling in every for length in range(1, len(spelling))}
    counts, used = Counter(every), Counter[tuple[int, ...]]()
    word_end = states = 0 if space is None else 1
    for state in {0, word_end}:
        yield state, _FINAL, _FINAL, _FINAL, 0.0
        if space is not None:
            yield state, 0, space, 0, 0.0
    yield 0, 0, first_mark, len(spellings) + 1, 0.0
    for word, variants in enumerate(spellings.values(), start=1):
        for spelling in variants:
            used[spelling] += 1
            is_ambiguous = counts[spelling] > 1 or spelling in prefixes
            inputs = [*spelling, first_mark + used[spelling]] if is_ambiguous else list(spelling)
            path = [0, *range(states + 1, states + len(inputs)), word_end]
            states += len(inputs) - 1
            for place, label in enumerate(inputs):
                yield path[place], path[place + 1], label, 0 if place else word, 0.0


def _grammar_arcs(model: Ngrams, labels: Mapping[str, int]) -> Iterator[_Arc]:
    """Yields the arcs of the grammar G, which has a state for each history of the n-gram model.

    As in Kaldi, a path may back off even where the longer n-gram exists.
    """
    states = {history: state for state, history in enumerate(model.scores, start=1)}
    back_off = len(labels) + 1
    first, score = model.context((START,))
    yield 0, states[first], back_off, 0, score
    for history, state in states.items():
        yield state, _FINAL, _FINAL, _FINAL, model.end_score(history)
        if history:
            shorter, score = model.context(history[1:])
            yield state, states[shorter], back_off, 0, model.backoffs.get(history, 0.0) + score
        for word, word_score in model.scores[history].items():
            if word in labels:
                following, score = model.context((*history, word))
                yield state, states[following], labels[word], labels[word], word_score + score


def _fsa(k2: Any, arcs: list[_Arc]) -> Any:
    arcs.sort(key=lambda arc: arc[0])
    columns = torch.tensor([arc[:4] for arc in arcs], dtype=torch.int32)
    columns[columns[:, 1] == _FINAL, 1] = columns[:, :2].max() + 1
    scores = torch.tensor([arc[4] for arc in arcs], dtype=torch.float32).view(torch.int32)
    packed = torch.cat([columns[:, :3], scores[:, None]], dim=1)
    return k2.arc_sort(k2.Fsa(packed, aux_labels=columns[:, 3].contiguous()))
