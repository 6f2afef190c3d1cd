"""One worker, in this process."""

from itertools import count

import pytest
import soundfile
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ballast.config.files import load_config
from ballast.errors import InputError
from ballast.guards.run.dev_watch import DevScore
from ballast.storage.tensors import load_tensors, save_tensors
from ballast.system import devices
from ballast.train.evaluation import Evaluator
from support import ballast, hum, read_jsonl, same_tensors

pytestmark = pytest.mark.torch


def test_a_run_leaves_its_records(trained):
    kinds = [event["kind"] for event in trained.events() if event["kind"] != "dev"]
    assert kinds == ["disk", "phase", "warm_start_end", "disk", "phase", "final", "summary"]
    assert [event["epoch"] for event in trained.events("dev")] == list(range(1, 13))
    assert trained.events("dev")[-1]["error"] == 0
    metrics = trained.metrics()
    assert metrics[-1]["loss"] < metrics[0]["loss"] / 10
    assert max(line["lr"] for line in metrics) == pytest.approx(0.01, rel=0.02)
    assert all(line["audio_seconds_per_second"] > 0 for line in metrics)
    assert load_config(trained.exp / "config.yaml") == trained.config("train.epochs=12 train.precision=fp32")
    assert len((trained.exp / "train.log").read_text().splitlines()) == len(metrics) + len(trained.events())
    board = EventAccumulator(str(trained.exp / "tensorboard")).Reload()
    assert [point.value for point in board.Scalars("train/loss")] == pytest.approx(
        [m["loss"] for m in metrics]
    )


@pytest.mark.parametrize(
    "overrides",
    [
        "model.class=conformer model.options={dim: 32, layers: 1, kernel_size: 5, frontend_channels: 8}",
        "model.class=blstm model.options={dim: 24, layers: 1, frontend_channels: 8}",
        "model.class=rnn model.options={dim: 24, layers: 2, frontend_channels: 8}",
        "model.class=user_models:Plain optim.lr=0.03",
        "optim.name=sgd optim.lr=0.03",
        "optim.name=muon model.class=gconv model.options={dim: 24, layers: 1, frontend_channels: 8}",
        "train.accumulate=3 train.batch_seconds=2",
        "criterion.backend=torch",
        "criterion.consistency=0.2 augment.freq_warp=0.03",
        "train.precision=bf16",
        "train.precision=fp16",
    ],
)
def test_each_model_optimizer_and_precision_learns(recipe, overrides, device):
    overrides += f" train.epochs=16 train.device={device.type}"
    try:
        devices.check_precision(device, recipe.config(overrides).train.precision)
    except InputError as error:
        pytest.skip(str(error))
    recipe.train(overrides)
    first, *_, last = recipe.events("dev")
    assert last["loss"] < first["loss"] / 2
    assert not recipe.events("skip") + recipe.events("rollback")
    assert {t.dtype for t in recipe.final_weights().values() if t.is_floating_point()} == {torch.float32}


def test_features_on_the_fly_train_to_the_same_weights(recipe):
    recipe.train("train.epochs=1", "stored")
    recipe.run_stages_2_to_4("features.storage=none")
    assert not (recipe.data / "train_clean/feats.scp").exists()
    recipe.train("train.epochs=1 features.storage=none")
    assert same_tensors(recipe.final_weights(), recipe.final_weights("stored"))


def test_noise_is_mixed_in_and_repeatably(recipe):
    (recipe.root / "noise").mkdir()
    soundfile.write(recipe.root / "noise/hiss.flac", hum([]), 4000)
    noisy = f"train.epochs=1 augment.noise_dir={recipe.root}/noise"
    for exp, overrides in [("a", noisy), ("b", noisy), ("clean", "train.epochs=1")]:
        recipe.train(overrides, exp)
    assert same_tensors(recipe.final_weights("a"), recipe.final_weights("b"))
    assert not same_tensors(recipe.final_weights("a"), recipe.final_weights("clean"))


def test_the_seed_decides_the_weights(recipe):
    for exp, seed in [("a", 0), ("b", 0), ("c", 1)]:
        recipe.train(f"train.epochs=1 train.seed={seed}", exp)
    assert same_tensors(recipe.final_weights("a"), recipe.final_weights("b"))
    assert not same_tensors(recipe.final_weights("a"), recipe.final_weights("c"))


@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_the_warm_start_takes_its_share_and_no_more(recipe, share):
    recipe.train(f"parallel.warm_share={share}")
    assert share - 0.04 < recipe.events("phase")[1]["warm_share"] <= share
    assert recipe.metrics()[-1]["epoch"] == 4


def test_the_warm_start_ends_when_the_dev_criterion_is_met(recipe):
    recipe.warm_start("train.epochs=12 parallel.warm_share=1 parallel.warm_dev_error=20")
    *earlier, last = [event["error"] for event in recipe.events("dev")]
    assert last <= 20 < min(earlier)
    assert len(earlier) < 11
    assert "met parallel.warm_dev_error=20" in recipe.events("warm_start_end")[0]["message"]


def test_the_final_model_is_the_mean_of_the_last_ones(recipe, monkeypatch):
    # Scores by which each epoch is a little better than the one before, and each mean better again.
    losses = (1 - 0.01 * check for check in count())
    monkeypatch.setattr(Evaluator, "score", lambda _: DevScore(next(losses), 0.0))
    recipe.train("train.epochs=6 optim.decay=none train.combine_last=3")
    last_three = [load_tensors(path) for path in sorted((recipe.exp / "snapshots").iterdir())[-3:]]
    assert recipe.events("final")[0]["models"] == 3
    for name, tensor in recipe.final_weights().items():
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, sum(model[name] for model in last_three) / 3)


@pytest.mark.parametrize("kind", ["nan", "unrelated", "another shape"])
def test_a_ruined_model_among_the_last_ones_is_left_out(recipe, kind):
    overrides = "train.epochs=12 parallel.warm_share=1"
    recipe.warm_start(overrides)
    path = sorted((recipe.exp / "snapshots").iterdir())[-2]
    spoil = {
        "nan": lambda w: w * torch.nan,
        "unrelated": lambda w: w.flip(0) * 5,
        "another shape": lambda w: w[1:],
    }
    save_tensors(path, {name: spoil[kind](w) if w.ndim else w for name, w in load_tensors(path).items()})
    recipe.train(overrides)
    assert recipe.events("dev")[-2]["step"] in recipe.events("final")[0]["left_out"]
    assert all(weight.isfinite().all() for weight in recipe.final_weights().values())


def test_a_mean_that_is_worse_on_dev_gives_way_to_the_last_model(recipe):
    recipe.train("train.combine_last=4")
    assert recipe.events("final")[0]["models"] == 1
    assert same_tensors(recipe.final_weights(), load_tensors(max((recipe.exp / "snapshots").iterdir())))


def test_a_model_with_more_subsampling_than_stage_4_is_rechecked(recipe):
    recipe.train("model.class=user_models:Plain model.options.stride=30 train.epochs=1")
    dropped = [finding["utt"] for finding in read_jsonl(recipe.exp / "findings.jsonl")]
    assert dropped == sorted(recipe.events("drop")[0]["utts"]) != []
    assert not recipe.events("skip")


def test_the_dev_checks_can_take_a_sample(recipe, monkeypatch):
    folders = [recipe.data / name for name in ("train", "lang", "dev_clean")]  # dev gets 48 utterances
    ballast("step", "filter", *recipe.options(), "--dev", *folders)
    sizes, score = [], Evaluator.score
    monkeypatch.setattr(Evaluator, "score", lambda self: sizes.append(len(self._targets)) or score(self))
    recipe.warm_start("train.dev_seconds=10 parallel.warm_share=0.5")
    assert len(sizes) == 2 and 8 <= sizes[0] == sizes[1] <= 16
