"""Real workers, of which some go wrong."""

import pytest
import torch

from ballast.parallel.averaging import Averager
from ballast.storage.tensors import load_tensors
from ballast.train.phases import _Run
from ballast.train.recovery.round_checks import GuardedRoundChecks
from ballast.train.state.checkpoints import checkpoint_folders
from ballast.train.state.run_state import RunState
from support import run, same_tensors


def train(recipe, fault, overrides="", status=0):
    overrides = (
        f"model.class=user_models:Faulty model.options={{{fault}}} optim.lr=0.03 train.epochs=24 {overrides}"
    )
    recipe.warm_start(overrides)
    run(*recipe.train_command(overrides), status=status)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("weights, first: 50", "its model is not finite"),
        ("huge weights, first: 50", "times the usual size"),
        ("statistics, first: 49, last: 51", "its model raises the loss on a sample of the dev set"),
    ],
)
def test_the_bad_one_of_two_workers_is_named_and_reset(recipe, fault, reason):
    train(recipe, f"fault: {fault}, worker: 1")
    (exclusion,) = recipe.events("exclude_worker")
    assert exclusion["worker"] == 1
    assert reason in exclusion["message"]
    assert not recipe.events("rollback") + recipe.events("reject_round") + recipe.events("quarantine")
    assert recipe.events("dev")[-1]["error"] < 10


def test_a_round_that_makes_the_model_worse_is_rejected_and_a_streak_of_them_rolled_back(recipe):
    train(recipe, "fault: statistics, first: 49, last: 57")
    assert [event["workers"] for event in recipe.events("reject_round")][:3] == [[0, 1]] * 3
    assert [event["cause"] for event in recipe.events("rollback")] == ["rounds"]
    assert recipe.events("dev")[-1]["error"] < 10


@torch.no_grad()
def test_an_average_that_fails_only_on_the_small_sample_is_kept(recipe):
    setup = _Run(recipe.config(), recipe.paths()).setup
    model, checks = setup.model, GuardedRoundChecks(setup, RunState())
    averager = Averager(model, setup.group)
    for weight in model.parameters():
        weight.mul_(1.01)
    averager.collect()
    averager.load_average(1.0)
    average = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    checks._shared_loss = 0.0  # as if the last model had known just those few utterances
    assert checks.find_spoilers(averager, [0], is_first_try=True) == {}
    assert same_tensors(model.state_dict(), average)
    assert checks._shared_loss > 1


@pytest.mark.torch
def test_gradient_averaging_keeps_the_workers_alike_past_a_bad_one(recipe):
    train(recipe, "fault: weights, first: 50, worker: 0", "parallel.method=ddp")
    assert recipe.events("phase")[1]["period"] == 1
    assert [event["worker"] for event in recipe.events("exclude_worker")] == [0]
    last = checkpoint_folders(recipe.exp)[-1]
    first, second = (load_tensors(last / f"optimizer-{rank}.safetensors") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert (last / "optimizer-0.safetensors").samefile(last / "optimizer-1.safetensors")
    assert recipe.events("dev")[-1]["error"] < 10


def test_gradient_averaging_and_the_mean_of_single_sgd_steps_agree(recipe):
    plain = (
        "optim.name=sgd optim.momentum=0 optim.decay=none optim.warmup_share=0 optim.lr=0.001 train.epochs=1"
    )
    plain += " model.class=user_models:Small guards.enabled=false parallel.period=1 parallel.warm_share=0"
    for method in ("mean", "ddp"):
        recipe.warm_start(f"{plain} parallel.method={method}", method)
        run(*recipe.train_command(f"{plain} parallel.method={method}", method, workers=3))
    start = load_tensors(checkpoint_folders(recipe.paths("ddp").exp)[0] / "model.safetensors")
    mean, ddp = (
        {name: w - start[name] for name, w in recipe.final_weights(m).items()} for m in ("mean", "ddp")
    )
    assert ddp["network.output.weight"].abs().max() > 1e-5
    torch.testing.assert_close(mean, ddp, atol=1e-7, rtol=1e-2)


def test_gradient_averaging_reports_what_the_guards_did_to_each_update_once(recipe):
    overrides = "model.class=endurance_models:Steep parallel.method=ddp parallel.warm_share=0 train.epochs=1"
    overrides += " optim.name=sgd optim.lr=1 optim.warmup_share=0"
    recipe.warm_start(overrides)
    run(*recipe.train_command(overrides))
    rollback, (summary,) = recipe.events("rollback")[0], recipe.events("summary")
    assert (rollback["step"], rollback["cause"]) == (3, "broken")
    assert "an update after which network.spare is not finite" in rollback["message"]
    assert summary["counts"]["clipped"] == summary["step"]
    assert 0 < summary["counts"]["capped"] <= summary["step"]
