"""A poor model's run and report say why it is poor."""

import random

import pytest

from ballast.data.corpus.tables import read_transcripts, write_table
from ballast.train.advice import advise
from support import ballast


def test_a_model_that_has_learned_little_says_so_at_the_end_and_in_the_report(recipe, capsys):
    recipe.train("train.epochs=1 optim.lr=0.0001")
    last = recipe.events()[-1]
    assert (last["kind"], last["cause"]) == ("advice", "underfit")
    assert "more epochs (train.epochs is 1)" in last["message"]
    assert "smaller units" not in last["message"]  # it has three words
    assert "smaller units" in advise(recipe.config(), 500, 60, 60, hours=1)[1]
    capsys.readouterr()
    ballast("report", recipe.exp)
    assert last["message"] in capsys.readouterr().err
    assert "The model has learned little" in (recipe.exp / "report.html").read_text()


@pytest.mark.parametrize(("wrong_share", "causes"), [(0, []), (0.8, ["memorised"])])
def test_a_model_that_knows_only_its_training_data_is_told_that_epochs_will_not_help(
    recipe, wrong_share, causes
):
    """In dev, most words go by each other's names."""
    draw, other = random.Random(0), {"LOW": "MID", "MID": "HIGH", "HIGH": "LOW"}
    texts = {
        utt: " ".join(other[word] if draw.random() < wrong_share else word for word in text.split())
        for utt, text in read_transcripts(recipe.data / "dev/text").items()
    }
    write_table(recipe.data / "dev/text", texts)
    recipe.run_stages_2_to_4()
    recipe.train("train.epochs=16 guards.enabled=false")
    assert [event["cause"] for event in recipe.events("advice")] == causes
    assert all(event["message"].endswith("More epochs will not.") for event in recipe.events("advice"))
