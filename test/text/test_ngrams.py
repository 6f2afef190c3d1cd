import math

import pytest

from ballast.errors import InputError
from ballast.text.ngrams import read_arpa, train_arpa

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
    return read_arpa(tmp_path / "lm", lambda word: None if word == "<unk>" else word)


def probability(model, history, word):
    if word in model.scores.get(history, ()):
        return math.exp(model.scores[history][word])
    return math.exp(model.backoffs.get(history, 0)) * probability(model, history[1:], word)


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
        ("2=2", "2=900000000", "more than the limit"),
    ],
)
def test_a_bad_one_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, ARPA.replace(old, new))


@pytest.mark.parametrize("budget", [1000, 8, 0])
def test_a_trained_model_adds_up_to_one_however_it_is_pruned(tmp_path, budget):
    train_arpa(["a b é", "a b", "é é d", "b a <s> b", "d", "e a"], 3, tmp_path / "lm")
    model = read_arpa(tmp_path / "lm", lambda word: word)
    histories = list(model.scores)
    assert bool(model.prune(len, budget)) == (budget < 1000)
    for history in histories:
        assert sum(probability(model, history, word) for word in model.scores[()]) == pytest.approx(
            1, abs=1e-4
        )
