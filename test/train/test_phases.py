"""Real processes: several workers, signals and kills."""

import os
import signal
from contextlib import contextmanager

import pytest
import torch

from ballast.data.features import read_feature_set
from ballast.data.sampler import Sampler
from ballast.tensors import load_tensors
from ballast.train.checkpoints import checkpoint_folders
from support import is_running, run, same_tensors, started, wait_until

PAUSING = "model.class=user_models:Pausing train.epochs=6"


@pytest.fixture(scope="module")
def undisturbed(prepared, tmp_path_factory):
    recipe = prepared.copy_to(tmp_path_factory.mktemp("undisturbed"))
    recipe.warm_start(PAUSING)
    recipe.output = run(*recipe.train_command(PAUSING)).stdout
    return recipe


@contextmanager
def paused(recipe, command, at_pass, workers):
    """Yields the command's process, and the ids of its workers once all are waiting in that pass."""
    gate = recipe.root / "gate"
    gate.touch()
    with started(*command, env=os.environ | {"PAUSE_AT": str(at_pass), "PAUSE_FILE": str(gate)}) as process:
        try:
            wait_until(
                lambda: len(list(recipe.root.glob("paused.*"))) == workers or process.poll() is not None
            )
            assert process.poll() is None, process.stderr.read()
            yield process, [int(path.suffix[1:]) for path in recipe.root.glob("paused.*")]
        finally:
            gate.unlink(missing_ok=True)


def test_two_workers_share_the_data_and_one_reports(undisturbed):
    _, phase = undisturbed.events("phase")
    assert (phase["workers"], phase["period"]) == (2, 3)
    assert phase["warm_share"] == pytest.approx(0.25, abs=0.02)
    assert undisturbed.output.count("2 workers that average every 3 steps over gloo") == 1
    assert [event["epoch"] for event in undisturbed.events("dev")] == [1, 2, 3, 4, 5, 6]

    last = checkpoint_folders(undisturbed.exp)[-1]
    first, second = (load_tensors(last / f"optimizer-{rank}.safetensors") for rank in (0, 1))
    assert not torch.equal(first["0.exp_avg"], second["0.exp_avg"])
    sampler = Sampler(read_feature_set(undisturbed.data / "train_clean", 4).examples, batch_seconds=6, seed=0)
    batches = sum(len(sampler.epoch(epoch)) for epoch in range(6))
    assert (
        first["0.step"] + second["0.step"] - phase["step"] == batches
    )  # both inherit the warm start's steps


@pytest.mark.parametrize("how", ["kill the launcher", "kill a worker", "terminate"])
def test_a_stopped_parallel_run_ends_on_the_same_weights(recipe, undisturbed, how):
    recipe.warm_start(PAUSING)
    command = recipe.train_command(PAUSING)
    with paused(recipe, command, at_pass=2 if how == "kill the launcher" else 11, workers=2) as (
        process,
        workers,
    ):
        if how == "kill the launcher":
            process.kill()
        elif how == "kill a worker":
            os.kill(workers[0], signal.SIGKILL)
            (recipe.root / "gate").unlink()
            assert process.wait(120) == 1
            assert "died (SIGKILL); run the same command to resume" in process.stderr.read()
        else:
            os.kill(workers[0], signal.SIGTERM)
            (recipe.root / "gate").unlink()
            assert process.wait(120) == 75
            assert checkpoint_folders(recipe.exp)[-1].name == f"step-{recipe.events('stop')[0]['step']:09}"
        wait_until(lambda: not any(map(is_running, workers)))
    assert not (recipe.exp / "final").exists()
    run(*command)
    assert same_tensors(recipe.final_weights(), undisturbed.final_weights())


def test_a_signal_to_the_launcher_alone_reaches_the_workers(recipe):
    overrides = "train.epochs=100000 parallel.warm_share=0"
    recipe.warm_start(overrides)
    with started(*recipe.train_command(overrides)) as process:
        wait_until(recipe.metrics)
        process.terminate()
        assert process.wait(120) == 75
    assert checkpoint_folders(recipe.exp)[-1].name == f"step-{recipe.events('stop')[0]['step']:09}"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 75)])
def test_a_stopped_warm_start_ends_on_the_same_weights(recipe, undisturbed, number, status):
    with paused(recipe, recipe.train_command(PAUSING, phase="warm"), at_pass=10, workers=1) as (process, _):
        process.send_signal(number)
        (recipe.root / "gate").unlink()
        assert process.wait(120) == status
    recipe.warm_start(PAUSING)
    assert recipe.events("resume")[0]["step"] == (10 if status == 75 else recipe.events("dev")[0]["step"])
    run(*recipe.train_command(PAUSING))
    assert same_tensors(recipe.final_weights(), undisturbed.final_weights())


def test_ctrl_c_on_run_sh_saves_and_another_number_of_workers_goes_on(recipe):
    recipe.warm_start(PAUSING)
    command = recipe.run_sh("--stage", 6, "--stop-stage", 6, "--set", PAUSING)
    with paused(recipe, command, at_pass=2, workers=2) as (process, workers):
        os.killpg(process.pid, signal.SIGINT)
        os.killpg(process.pid, signal.SIGINT)  # people press it twice
        os.kill(workers[0], signal.SIGINT)  # so that the gate opens only after a worker has the signal
        (recipe.root / "gate").unlink()
        assert process.wait(120) == 75
        assert process.stderr.read().splitlines() == [
            f"ballast: stopped at step {recipe.events('stop')[0]['step']}; run the same command to resume."
        ]
    run(*command, "--num-jobs", 3)
    assert [event["workers"] for event in recipe.events("phase")[1:]] == [2, 3]
    assert recipe.metrics()[-1]["epoch"] == 6


@pytest.mark.parametrize(("guards", "status"), [("true", 0), ("false", 3)])
def test_a_non_finite_worker_is_left_out_of_the_average(recipe, guards, status):
    overrides = "model.class=user_models:Faulty model.options={fault: weights, first: 5, worker: 1}"
    overrides += f" guards.enabled={guards}"
    recipe.warm_start(overrides)
    run(*recipe.train_command(overrides), status=status)
    assert [event["worker"] for event in recipe.events("exclude_worker")] == ([1] if guards == "true" else [])
    if guards == "true":
        assert {event["worker"] for event in recipe.events("skip")} == {1}
        assert len(recipe.events("skip")) == 2  # the rest of that round, and none after the reset
        assert recipe.events("dev")[-1]["loss"] < recipe.events("dev")[0]["loss"]


def test_all_workers_roll_back_together(recipe):
    overrides = "model.class=user_models:Faulty model.options={fault: random weights, first: 50}"
    overrides += " train.epochs=24 optim.lr=0.03"
    recipe.warm_start(overrides)
    run(*recipe.train_command(overrides))
    (rollback,) = recipe.events("rollback")
    assert rollback["module"] == "network.output"
    assert recipe.events("dev")[-1]["error"] < 10


def test_a_run_killed_after_a_rollback_ends_on_the_same_weights(recipe):
    overrides = (
        "model.class=user_models:Pausing optim.lr=1 optim.warmup_share=0 parallel.warm_share=1 train.epochs=6"
    )
    recipe.train(overrides, "undisturbed")
    at_pass = recipe.events("rollback", "undisturbed")[0]["step"] + 12
    with paused(recipe, recipe.train_command(overrides, phase="warm"), at_pass, workers=1) as (process, _):
        process.kill()
    assert recipe.events("rollback")
    recipe.train(overrides)
    assert same_tensors(recipe.final_weights(), recipe.final_weights("undisturbed"))


def test_a_bug_in_one_worker_shows_its_traceback(recipe):
    overrides = "model.class=user_models:Faulty model.options={fault: raise, first: 2, worker: 1}"
    recipe.warm_start(overrides)
    report = run(*recipe.train_command(overrides), status=1).stderr
    assert "worker 1 failed" in report
    assert report.strip().endswith("ZeroDivisionError: a bug in the user's model")


@pytest.mark.cuda
def test_two_workers_learn_on_gpus(recipe):
    overrides = "train.device=cuda train.epochs=12"
    recipe.warm_start(overrides)
    output = run(*recipe.train_command(overrides)).stdout
    assert f"over {'nccl' if torch.cuda.device_count() > 1 else 'gloo'}" in output
    assert recipe.events("dev")[-1]["error"] < 20
