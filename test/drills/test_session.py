"""`ballast drill` on the tones. They are too easy to make a recurrent net diverge, which it must admit."""

from xml.etree import ElementTree

import pytest

from ballast.drills.result import compare
from ballast.drills.setup import Run
from support import refusal, run


def drill(recipe, name, overrides, status=0):
    options = ["--work-dir", recipe.root, *recipe.options(overrides)]
    return run("ballast", "drill", name, *options, status=status).stdout


def test_infinite_loss_kills_the_unguarded_run_and_the_guarded_one_names_the_clips(recipe):
    output = drill(recipe, "infinite-loss", "train.epochs=12")
    assert "named 1 of the 1 spoilt clips" in output
    assert "died by step" in output
    plot = ElementTree.parse(recipe.root / "exp/drills/drills.svg")
    assert len(plot.findall(".//{*}polyline")) == 3


def test_fine_tuning_at_rate_zero_is_steady_between_all_precisions(recipe):
    output = drill(recipe, "fine-tune", "train.epochs=32")
    pairs = (3 - output.count("was not run")) ** 2
    assert output.count(f"{pairs} of {pairs} steady") == 2


@pytest.mark.parametrize("name", ["late-blowup", "creeping-gradients"])
def test_a_drill_that_is_too_short_to_fail_is_not_passed(recipe, name):
    assert "NOT PASSED" in drill(recipe, name, "train.epochs=1", status=1)
    assert all(recipe.events("final", f"drills/{name}/{part}") for part in ("clean", "on"))


@pytest.mark.parametrize(
    ("unguarded", "guarded", "steps", "shortfall"),
    [
        (None, 13.5, 200, None),
        (20, 10, 100, None),
        (19, 10, 100, "does not count"),
        (None, 13.6, 100, "did not get back to 13.50%"),
        (None, None, 100, "did not get back"),
        (None, 10, 201, "more than twice the steps"),
    ],
)
def test_the_verdict(unguarded, guarded, steps, shortfall):
    runs = [
        Run(None, 0, wer, [{"step": n}], []) for wer, n in [(10, 100), (unguarded, 100), (guarded, steps)]
    ]
    found = compare(*runs, notes=[], expected={}).shortfalls
    assert [shortfall in text for text in found] == [True] * bool(shortfall)


def test_unprepared_data_is_refused(tmp_path):
    assert "--stop-stage 4" in refusal("ballast", "drill", "--work-dir", tmp_path)


@pytest.mark.parametrize("arguments", [["encoder-rate"], ["late-blowup", "--init", "some/model"]])
def test_only_the_encoders_drill_takes_a_model_and_it_needs_one(arguments, tmp_path):
    assert "takes --init" in refusal("ballast", "drill", *arguments, "--work-dir", tmp_path)
