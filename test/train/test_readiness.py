"""The end of the warm start, when the configuration leaves it to the model."""

import pytest

from ballast.config.files import load_config
from ballast.guards.run.dev_watch import DevScore, SwapGap
from ballast.train.evaluation import Evaluator
from support import same_tensors

ADAPTIVE = "parallel.warm_share=null optim.warmup_share=0"


def warm_end(recipe, exp="ctc"):
    (event,) = recipe.events("warm_start_end", exp)
    return event


def test_the_warm_start_takes_a_number_of_steps_and_not_a_share(recipe):
    for exp, epochs in [("short", 100), ("long", 10_000)]:
        recipe.warm_start(f"{ADAPTIVE} optim.decay=none train.epochs={epochs}", exp)
        assert "the model has left the blank phase" in warm_end(recipe, exp)["message"]
    assert 0 < warm_end(recipe, "short")["step"] == warm_end(recipe, "long")["step"] <= 100


def test_the_run_is_that_of_the_share_which_it_reports_with_or_without_guards(recipe):
    recipe.train(f"{ADAPTIVE} train.epochs=50")
    share = recipe.events("phase")[1]["warm_share"]
    assert 0 < share < 0.19
    recipe.train(f"{ADAPTIVE} train.epochs=50 parallel.warm_share={share}", "given")
    assert warm_end(recipe)["step"] == warm_end(recipe, "given")["step"]
    assert same_tensors(recipe.final_weights(), recipe.final_weights("given"))
    recipe.warm_start(f"{ADAPTIVE} train.epochs=50 guards.enabled=false", "unguarded")
    assert warm_end(recipe)["step"] == warm_end(recipe, "unguarded")["step"]


def test_a_model_that_is_never_ready_moves_on_at_a_fifth(recipe):
    recipe.warm_start(f"{ADAPTIVE} optim.lr=0 train.epochs=30")
    assert "its limit of 20% of the training before the model was ready" in warm_end(recipe)["message"]
    assert recipe.metrics()[-1]["epoch"] == pytest.approx(6)


def test_lucky_guesses_are_no_readiness(recipe, monkeypatch):
    monkeypatch.setattr(Evaluator, "score", lambda _: DevScore(1.0, 50.0))
    monkeypatch.setattr(Evaluator, "swap_gap", lambda _: SwapGap(0.05, 0.1))
    recipe.warm_start(f"{ADAPTIVE} train.epochs=30")
    assert "before the model was ready" in warm_end(recipe)["message"]


@pytest.mark.parametrize("given", ["parallel.warm_share=0.2", "parallel.warm_dev_error=0"])
def test_a_given_end_is_not_cut_short(recipe, given):
    recipe.warm_start(f"{ADAPTIVE} train.epochs=50 {given}")
    assert "blank phase" not in warm_end(recipe)["message"]


def test_a_run_that_began_with_a_share_keeps_it_when_none_is_given(recipe):
    recipe.warm_start("parallel.warm_share=0.2")  # as a release with that default stored it
    recipe.train("parallel.warm_share=null")
    assert load_config(recipe.exp / "config.yaml").parallel.warm_share == 0.2
    assert recipe.events("final")
