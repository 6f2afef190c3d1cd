import re
import shutil

import pytest
import torch

from ballast.config.files import load_config
from ballast.config.schema import OptimConfig
from ballast.errors import InputError
from ballast.storage.tensors import load_tensors
from ballast.train.optim.groups import Optimization
from ballast.train.optim.schedule import learning_rate
from ballast.train.state.checkpoints import checkpoint_folders
from support import build_model, run, same_tensors


@pytest.mark.parametrize(
    ("decay", "expected"),
    [("cosine", [1, 2, 1.7364, 1.1, 0.2]), ("linear", [1, 2, 1.55, 1.1, 0.2]), ("none", [1, 2, 2, 2, 2])],
)
def test_the_rate_warms_up_and_decays(decay, expected):
    config = OptimConfig(lr=2, warmup_share=0.2, decay=decay, final_lr_share=0.1)
    assert [learning_rate(config, p) for p in (0.1, 0.2, 0.4, 0.6, 1)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("warmup", "progress"), [(0, 0), (1, 1)])
def test_the_warm_up_may_be_none_or_all_of_the_run(warmup, progress):
    assert learning_rate(OptimConfig(lr=2, warmup_share=warmup), progress) == 2


def optimization_of(overrides):
    config = load_config(None, f"model.class=user_models:Plain optim.lr=2 optim.warmup_share=0 {overrides}")
    model = build_model(config.model, 3, 5)
    model.freeze(config.train.freeze)
    return model, Optimization(model, config.optim)


def test_each_group_follows_its_own_schedule_from_its_own_start():
    late = "{names: [hidden.weight], lr_scale: 0.1, start_share: 0.5, warmup_share: 0.2, decay: none}"
    groups = f"optim.groups=[{late}, {{names: ['h*', norm], lr_scale: 3}}]"
    _, optimization = optimization_of(f"optim.decay=linear optim.final_lr_share=0 {groups}")
    rates = [rate for progress in (0.25, 0.55, 0.75) for rate in optimization.scheduled_rates(progress)]
    assert rates == pytest.approx([1.5, 0, 4.5, 0.9, 0.1, 2.7, 0.5, 0.2, 1.5])
    optimization.set_rates([1, 2, 3])
    torchs = optimization.optimizer.param_groups
    assert {n.removeprefix("network."): (g["lr"], g["weight_decay"]) for g in torchs for n in g["names"]} == {
        "output.weight": (1, 0.01),
        "output.bias": (1, 0),
        "hidden.weight": (2, 0.01),
        **dict.fromkeys(["hidden.bias", "norm.weight", "norm.bias"], (3, 0)),
    }


@pytest.mark.torch
def test_state_follows_the_name_of_its_weight_into_other_groups():
    model, first = optimization_of("train.freeze=[norm]")
    model(torch.randn(2, 20, 3), torch.tensor([20, 20])).logits.square().sum().backward()
    first.optimizer.step()
    other, second = optimization_of("optim.groups=[{names: [hidden]}]")
    second.load(first.state())
    assert same_tensors(second.state(), first.state())
    moment = second.optimizer.state[other.network.hidden.bias]["exp_avg"]
    torch.testing.assert_close(moment, 0.1 * model.network.hidden.bias.grad)
    with pytest.raises(
        InputError, match=r"trained network\.hidden\.weight, which this model lacks or freezes"
    ):
        optimization_of("train.freeze=[hidden]")[1].load(first.state())


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ("[{names: [hiden]}]", "optim.groups names hiden, which the model lacks; did you mean hidden?"),
        ("[{names: [hidden]}, {names: [hidden.bias]}]", "all frozen or in an earlier group"),
        ("[{names: ['*'], start_share: 0.1}]", "nothing to train at the start"),
        ("[{names: [hidden], lr: 0.1}]", "unknown configuration key optim.groups.0.lr; "),
        ("[hidden]", "write a list such as optim.groups=[{names: [subsampler], lr_scale: 0.1}]"),
        ("{names: [hidden]}", "write a list such as"),
        ("[{lr_scale: 0.1}]", "write a list such as"),
    ],
)
def test_a_bad_group_is_explained(groups, message):
    with pytest.raises(InputError, match=re.escape(message)):
        optimization_of(f"optim.groups={groups}")


LATE = (
    "optim.groups=[{names: [hidden, norm], start_share: 0.5}] train.keep_checkpoints=9 train.combine_last=9"
)


def assert_started_late(recipe):
    first, second, *_, last = map(load_tensors, sorted((recipe.exp / "snapshots").iterdir()))
    moved = {name for name in first if not torch.equal(first[name], second[name])}
    assert moved == {"network.output.weight", "network.output.bias"}
    assert not any(torch.equal(first[name], last[name]) for name in first if name.startswith("network."))
    assert not recipe.events("rollback") + recipe.events("exclude_worker")


@pytest.mark.torch
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_late_group_is_frozen_until_its_start_and_resumes_exactly(recipe, optimizer):
    overrides = f"model.class=user_models:Plain optim.name={optimizer} {LATE} train.epochs=6"
    recipe.train(overrides)
    assert_started_late(recipe)
    weights = recipe.final_weights()
    for kept in (5, 3):  # checkpoints: to after its start, and to before
        for folder in [recipe.exp / "final", *checkpoint_folders(recipe.exp)[kept:]]:
            shutil.rmtree(folder)
        recipe.train(overrides)
        assert same_tensors(recipe.final_weights(), weights)


@pytest.mark.parametrize("method", ["orthogonal", "ddp"])
def test_two_workers_start_a_late_group_together(recipe, method):
    overrides = f"model.class=user_models:Plain parallel.method={method} {LATE} train.epochs=6"
    recipe.warm_start(overrides)
    run(*recipe.train_command(overrides))
    assert_started_late(recipe)


def test_a_rollback_to_before_its_start_freezes_a_group_again(recipe):
    fault = "model.class=user_models:Faulty model.options={fault: weights, first: 40}"
    recipe.train(f"{fault} {LATE} train.epochs=8 train.keep_checkpoints=99 parallel.warm_share=1")
    (rollback,) = recipe.events("rollback")
    assert (rollback["step"], rollback["to_step"]) == (40, 0)
    before, after = (
        [load_tensors(recipe.exp / f"checkpoints/step-{e['step']:09}/model.safetensors") for e in checks]
        for checks in ([recipe.events("dev")[0]], [e for e in recipe.events("dev") if e["step"] > 40])
    )
    start = before[0]["network.hidden.weight"]
    assert [torch.equal(weights["network.hidden.weight"], start) for weights in after[1:5:3]] == [True, False]
    assert "network.output.bias is not finite" in run("ballast", "replay", rollback["incident"]).stdout
