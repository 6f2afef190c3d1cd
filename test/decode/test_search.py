"""k2's search through the graph, against an exhaustive one that knows nothing of graphs."""

import math
from itertools import groupby, product

import pytest
import torch

from ballast.config.schema import DecodeConfig, TextConfig, TokenConfig
from ballast.decode.graph.compile import compile_graph
from ballast.decode.graph.search import GraphSearch
from ballast.decode.plan import Weights
from ballast.text.lang import Lang
from ballast.text.lm.kneser_ney import Mixture
from ballast.text.lm.ngrams import collect

pytestmark = pytest.mark.k2
WIDE = DecodeConfig(beam=1e3, lattice_beam=1e3, max_active=10**6, nbest=5)
# Homophones, a word that others start with, two pronunciations, and a repeated token.
SPELLINGS = {"A": [(2,)], "EH": [(2,)], "AB": [(2, 3), (3, 2)], "BB": [(3, 3)]}
SENTENCES = ["A AB", "AB BB A", "EH EH", "A AB BB", "BB", "", "EH AB A A"]
LANG, SPACE = Lang(TokenConfig(kind="word"), ["a", "b", "_"], TextConfig()), 4


def language_score(model, history, words):
    """The best of all ways to back off."""
    word, options = words[0], [-math.inf]
    if word in model.scores.get(history, ()):
        rest = language_score(model, (*history, word), words[1:]) if words[1:] else 0
        options.append(model.scores[history][word] + rest)
    if history:
        options.append(model.backoffs.get(history, 0) + language_score(model, history[1:], words))
    return max(options)


def readings(labels, space, spellings):
    if not labels:
        yield ()
    elif labels[0] == space:
        yield from readings(labels[1:], space, spellings)
    for word, variants in spellings.items():
        for size in (len(v) for v in variants if labels[: len(v)] == v):
            if space is None or labels[size : size + 1] in ((), (space,)):
                yield from ((word, *rest) for rest in readings(labels[size:], space, spellings))


def exhaustive(log_probs, model, weights, space, spellings=SPELLINGS):
    sounds, scores, rows = {}, {}, log_probs.tolist()
    for path in product([0, 2, 3, SPACE], repeat=len(rows)):
        labels = tuple(label for label, _ in groupby(path) if label)
        sounds[labels] = max(
            sounds.get(labels, -math.inf), sum(r[c] for r, c in zip(rows, path, strict=True))
        )
    for labels, sound in sounds.items():
        for words in readings(labels, space, spellings):
            score = (
                sound
                + weights[0] * language_score(model, ("<s>",), (*words, "</s>"))
                - weights[1] * len(words)
            )
            scores[" ".join(words)] = max(scores.get(" ".join(words), -math.inf), score)
    return scores


def graph_of(order=2, space=None, spellings=SPELLINGS):
    model = collect(Mixture(map(str.split, SENTENCES), [], [], order).entries(), str)
    return model, compile_graph(model, spellings, len(LANG.tokens), space, of_tokens=False)


@pytest.mark.parametrize("space", [None, SPACE])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_wide_beam_equals_an_exhaustive_search(order, space, device):
    model, graph = graph_of(order, space)
    torch.manual_seed(order)
    batch = [(3 * torch.randn(frames, 5)).log_softmax(-1) for frames in (3, 6, 1, 5, 6, 4)]
    trials = [Weights(0.7, -1.0), Weights(0.1, 0.5), Weights(2.0, -6.0)]
    for log_probs, found in zip(
        batch, GraphSearch(graph, LANG, WIDE, trials[0], device)(batch, trials), strict=True
    ):
        for weights, best in zip(trials, found.best, strict=True):
            scores = exhaustive(log_probs, model, weights, space)
            assert scores[best.text] == pytest.approx(max(scores.values()), abs=1e-3)
            assert len(best.path) == len(log_probs)


@pytest.mark.parametrize("space", [None, SPACE])
def test_the_n_best_are_those_of_an_exhaustive_search(space):
    spellings = {word: variants for word, variants in SPELLINGS.items() if word != "EH"}
    model, graph = graph_of(3, space, spellings)
    torch.manual_seed(0)
    batch = [(3 * torch.randn(frames, 5)).log_softmax(-1) for frames in (1, 6, 5)]
    search = GraphSearch(graph, LANG, WIDE, Weights(), torch.device("cpu"))
    for log_probs, found in zip(batch, search(batch), strict=True):
        scores = exhaustive(log_probs, model, Weights(), space, spellings)
        assert dict(found.nbest) == pytest.approx({text: scores[text] for text, _ in found.nbest}, abs=1e-3)
        assert list(dict(found.nbest).values()) == pytest.approx(sorted(scores.values())[::-1][:5], abs=1e-3)


@pytest.mark.parametrize(
    ("margin", "trouble", "text"), [(0.5, None, ""), (3, "widened", ""), (50, "greedy", "b")]
)
def test_a_narrow_beam_that_leaves_no_path_is_widened_and_then_given_up(margin, trouble, text):
    """The audio ends after the first token of the only word."""
    _, graph = graph_of(spellings={"BB": [(3, 2, 3, 2)]})
    narrow = DecodeConfig(beam=1, max_active=1000)
    logits = torch.tensor([[0, -9, -9, margin, -9], [0, -9, -9, -9, -9], [0, -9, -9, -9, -9]])
    search = GraphSearch(graph, LANG, narrow, Weights(0, 0), torch.device("cpu"))
    (found,) = search([logits.float().log_softmax(-1)])
    assert (found.fallback, found.best[0].text) == (trouble, text)


def test_huge_and_broken_scores_and_no_frames_do_not_end_the_process():
    search = GraphSearch(graph_of()[1], LANG, DecodeConfig(), Weights(), torch.device("cpu"))
    huge = (1e6 * torch.eye(5)[[3, 0, 3]]).log_softmax(-1)
    found = search([huge, torch.full((4, 5), torch.nan), torch.zeros(0, 5)])
    assert [each.best[0].text for each in found] == ["BB", "", ""]
