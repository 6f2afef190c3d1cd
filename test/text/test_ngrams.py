import itertools
import math
import random

import pytest

from ballast.errors import InputError
from ballast.text.lm import kneser_ney
from ballast.text.lm.arpa import read_arpa, write_through
from ballast.text.lm.kneser_ney import Mixture
from ballast.text.lm.ngrams import collect, ngrams_in

ARPA = """Some tools write prose before the mark, which is \\data\\
\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-inf\t<s>\t-0.5
-1\t</s>
-0.25\t一\t-1
-2\t<unk>

\\2-grams:
-0.1 <s> 一
-0.2 一 <unk>
\\end\\
"""


def read(tmp_path, text):
    (tmp_path / "lm").write_bytes(text.encode())
    entries = write_through(read_arpa(tmp_path / "lm"), tmp_path / "clean")
    return collect(entries, lambda word: None if word == "<unk>" else word)


def probability(model, history, word):
    return math.exp(model.score(history, word))


@pytest.mark.parametrize("text", [ARPA, "\ufeff" + ARPA.replace("\n", " \r\n"), ARPA.replace("\t", "  ")])
def test_an_arpa_file_is_read_however_it_was_saved(tmp_path, text):
    model = read(tmp_path, text)
    assert probability(model, ("<s>",), "一") == pytest.approx(10**-0.1)
    assert model.end_score(("一",)) == pytest.approx(math.log(10**-2))
    assert "<unk>" not in model.scores[()]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\end\\", "", "breaks off"),
        ("\n\\data\\", "", "not an ARPA file"),
        ("-0.25", "-0,25", "lm:9 should be a log probability, 1 words"),
        ("-0.25", "nan", "lm:9 should be"),
        ("<s> 一", "一", "lm:13 should be"),
        ("\\2-grams", "\\3-grams", r"lm:12 should be '.2-grams:'"),
        ("ngram 2=2", "ngram 7=2", "over 6 words"),
        ("2=2", "2=900000000", "more than the limit"),
    ],
)
def test_a_bad_one_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, ARPA.replace(old, new))


def babble(seed, count, words="abcdefghijklmnop"):
    """Sentences in which each word makes its neighbour in the alphabet likely."""
    draw, sentences = random.Random(seed), []
    for _ in range(count):
        place, sentence = 0, []
        for _ in range(draw.randrange(7)):
            place = (place + int(draw.paretovariate(1))) % len(words)
            sentence.append(words[place])
        sentences.append(sentence)
    return sentences


def assert_adds_up(model, histories):
    for history in histories:
        total = sum(probability(model, history, word) for word in model.scores[()])
        assert total == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("budget", [1000, 8, 0])
def test_a_trained_model_adds_up_to_one_however_it_is_pruned(budget):
    sentences = [line.split() for line in ["a b é", "a b", "é é d", "b a <s> b", "d", "e a"]]
    model = collect(Mixture(sentences, [], [], 3).entries(), str)
    histories = list(model.scores)
    assert bool(model.prune(lambda _, words: len(words), budget)) == (budget < 1000)
    assert_adds_up(model, histories)


@pytest.mark.parametrize("order", [1, 2, 4, 6])
def test_a_mixture_adds_up_to_one_after_cuts_and_a_passage_through_a_file(tmp_path, monkeypatch, order):
    monkeypatch.setattr(kneser_ney, "_CUT_FROM", 1)
    monkeypatch.setattr(kneser_ney, "VOCABULARY", 6)
    mixture = Mixture(babble(0, 30, "abcde"), babble(1, 300), babble(2, 20), order)
    list(write_through(mixture.entries(), tmp_path / "lm"))
    model = collect(read_arpa(tmp_path / "lm"), str)
    assert set("abcde") < model.scores[()].keys() and len(model.scores[()]) < 12
    assert_adds_up(model, model.scores)


def test_the_probabilities_are_those_of_kneser_ney_worked_by_hand():
    """`b` follows two words and the others one each: 5 in all, less 0.5 for a count of 1, and 1 for 2."""
    model = collect(Mixture([["a", "b"], ["a", "b"], ["c", "b"]], [], [], 2).entries(), str)
    unigram = (2 - 1) / 5 + (2.5 / 5) / 5
    assert probability(model, (), "b") == pytest.approx(unigram)
    assert probability(model, ("a",), "b") == pytest.approx((2 - 1) / 2 + unigram / 2)
    assert probability(model, ("b",), "b") == pytest.approx(1.5 / 3 * unigram)


def test_the_weight_goes_to_the_text_that_is_like_dev():
    forward, backward = babble(0, 200), babble(1, 200, "ponmlkjihgfedcba")
    dev, weights, perplexities = babble(2, 100), [], []
    for transcripts, text in [(forward, backward), (backward, forward), (backward, [])]:
        mixture = Mixture(transcripts, text, dev, 3)
        weights.append(mixture.weight)
        perplexities.append(collect(mixture.entries(), str).perplexity(dev))
        assert collect(mixture.entries(), str, ngrams_in(dev)).perplexity(dev) == perplexities[-1]
    assert weights[0] > 0.9 and weights[1] < 0.1
    assert 3 * max(perplexities[:2]) < perplexities[2]


def test_too_much_text_is_refused(monkeypatch):
    monkeypatch.setattr(kneser_ney, "MAX_WORDS", 100)
    with pytest.raises(InputError, match="more than the limit of 100 words"):
        Mixture([["a"]], itertools.repeat(["a"]), [], 3)
