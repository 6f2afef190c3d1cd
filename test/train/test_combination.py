"""The final model is never worse on dev than the best that the run had."""

import pytest

from ballast.guards.run.dev_watch import DevScore
from ballast.storage.tensors import copy_to_host, load_tensors, save_tensors
from ballast.train.evaluation import Evaluator
from ballast.train.state.checkpoints import snapshot_path
from support import faulty, same_tensors

# Batch norm's running statistics drift away in the last epochs, which the training loss does not show.
SPOILT_AT_THE_END = faulty("statistics", first=70, last=999) + " train.epochs=12"


def best_check(recipe):
    return min(recipe.events("dev"), key=lambda event: (event["error"], event["loss"]))


def assert_the_best_is_final(recipe):
    best, (final,) = best_check(recipe), recipe.events("final")
    assert final["best_step"] == best["step"]
    assert (
        f"the best model of the run, of step {best['step']} (dev loss {best['loss']:.3f}" in final["message"]
    )
    assert same_tensors(recipe.final_weights(), load_tensors(snapshot_path(recipe.exp, best["step"])))


def test_a_run_that_gets_worse_ends_on_its_best_model(recipe):
    recipe.train(f"{SPOILT_AT_THE_END} train.freeze=[norm.bias]")
    assert best_check(recipe)["step"] < recipe.events("dev")[-3]["step"]
    assert_the_best_is_final(recipe)


def test_the_best_model_may_be_from_an_abandoned_course(recipe, monkeypatch):
    first, score = [], Evaluator.score

    def flatter_the_first(evaluator):
        """Scores the first epoch's model as the best, whenever it meets that one."""
        weights = copy_to_host(evaluator._setup.model.state_dict())
        first.append(weights)
        return DevScore(1.0, -1.0) if same_tensors(weights, first[0]) else score(evaluator)

    monkeypatch.setattr(Evaluator, "score", flatter_the_first)
    recipe.train(faulty("weights", first=14) + " train.epochs=2")
    (rollback,) = recipe.events("rollback")
    assert rollback["to_step"] < best_check(recipe)["step"] < rollback["step"]
    assert_the_best_is_final(recipe)


@pytest.mark.parametrize("damage", ["deleted", "ruined"])
def test_a_best_model_that_is_lost_is_passed_over(recipe, damage):
    recipe.warm_start(SPOILT_AT_THE_END)
    path = snapshot_path(recipe.exp, best_check(recipe)["step"])
    if damage == "deleted":
        path.unlink()
    else:
        save_tensors(
            path, {name: w * float("nan") if w.ndim else w for name, w in load_tensors(path).items()}
        )
    recipe.train(SPOILT_AT_THE_END)
    assert "best_step" not in recipe.events("final")[0]
    assert len(recipe.events("snapshot_lost")) == 1
    assert all(weight.isfinite().all() for weight in recipe.final_weights().values())
