import random

from ballast.audit.hearing import with_misfits
from ballast.data.corpus.findings import Finding

WORDS = [
    "THE",
    "QUICK",
    "BROWN",
    "FOX",
    "JUMPS",
    "OVER",
    "A",
    "LAZY",
    "DOG",
    "WHILE",
    "SEVEN",
    "WIZARDS",
    "VEX",
    "MY",
    "GRUMPY",
    "JUDGE",
]


def corpus(error_rate):
    draw = random.Random(0)
    texts = {f"u{number}": " ".join(draw.choices(WORDS, k=draw.randint(8, 20))) for number in range(200)}
    heard = {u: "".join("Z" if draw.random() < error_rate else c for c in text) for u, text in texts.items()}
    return texts, heard


def test_swapped_and_halved_transcripts_stand_out_among_a_fair_models_errors():
    texts, heard = corpus(0.1)
    texts |= {"u0": texts["u1"], "u1": texts["u0"], "u2": texts["u2"][: len(texts["u2"]) // 2], "u3": ""}
    assert [finding.utt for finding in with_misfits([], texts, heard)] == ["u0", "u1", "u2", "u3"]


def test_a_poor_model_raises_the_bar():
    assert not with_misfits([], *corpus(0.35))


def test_a_model_that_understands_nothing_says_so_and_blames_no_one(capsys):
    assert not with_misfits([], *corpus(0.8))
    assert "does not know this language" in capsys.readouterr().err


def test_an_odd_rate_is_no_longer_flagged_where_the_model_hears_the_same_words():
    texts, heard = corpus(0.1)
    flags = [Finding(utt, "token_rate", "kept", "") for utt in ("u0", "u1")]
    found = with_misfits(flags, texts | {"u1": texts["u2"]}, heard)
    assert [(item.utt, item.reason) for item in found] == [("u1", "token_rate"), ("u1", "wrong_transcript")]
