"""Real processes: several workers, signals and kills."""

import os
import signal
import sys

import psutil
import pytest
import torch

from ballast.data.batches.sampler import Sampler
from ballast.storage.tensors import load_tensors
from ballast.train.inputs import Inputs
from ballast.train.state.checkpoints import Checkpoint, checkpoint_folders
from support import PAUSING, ROOT, is_running, paused, run, same_tensors, wait_until


def sampler_of(recipe):
    data = Inputs(recipe.config(), recipe.paths()).train
    return Sampler(data.frames, data.utterance_of, batch_frames=600, seed=0)


@pytest.mark.torch
def test_two_workers_share_the_data_and_one_reports(undisturbed):
    _, phase = undisturbed.events("phase")
    assert (phase["workers"], phase["period"]) == (2, 3)
    assert phase["warm_share"] == pytest.approx(0.25, abs=0.02)
    assert (undisturbed.root / "stage_6.out").read_text().count(
        "2 workers that average every 3 steps over gloo"
    ) == 1
    assert [event["epoch"] for event in undisturbed.events("dev")] == [1, 2, 3, 4, 5, 6]

    last = checkpoint_folders(undisturbed.exp)[-1]
    first, second = (load_tensors(last / f"optimizer-{rank}.safetensors") for rank in (0, 1))
    assert not torch.equal(first["network.hidden.weight.exp_avg"], second["network.hidden.weight.exp_avg"])
    sampler = sampler_of(undisturbed)
    batches = sum(len(sampler.epoch(epoch)) for epoch in range(6))
    assert (
        first["network.hidden.weight.step"] + second["network.hidden.weight.step"] - phase["step"] == batches
    )  # both inherit the warm start's steps


@pytest.mark.parametrize(
    ("number", "target"),
    [
        ("SIGKILL", "run.sh"),
        ("SIGKILL", "group"),
        pytest.param("SIGTERM", "worker", marks=pytest.mark.torch),
        ("SIGUSR1", "run.sh"),
        ("SIGUSR1", "all"),
    ],
)
def test_a_stopped_parallel_run_ends_on_the_same_weights(recipe, undisturbed, number, target):
    recipe.warm_start(PAUSING)
    command = recipe.run_sh("--stage", 6, "--stop-stage", 6, "--set", PAUSING)
    with paused(recipe, command, at_pass=2 if target == "group" else 11, workers=2) as (process, workers):
        everyone = [
            process.pid,
            *(child.pid for child in psutil.Process(process.pid).children(recursive=True)),
        ]
        for pid in {"run.sh": everyone[:1], "group": [-process.pid], "worker": workers[:1], "all": everyone}[
            target
        ]:
            os.kill(pid, signal.Signals[number])
        if number != "SIGKILL":
            wait_until(lambda: list(recipe.root.glob("signalled.*")))
            (recipe.root / "gate").unlink()
            assert process.wait(120) == 75
            assert checkpoint_folders(recipe.exp)[-1].name == f"step-{recipe.events('stop')[0]['step']:09}"
        wait_until(lambda: not any(map(is_running, everyone)), seconds=10)
    assert not (recipe.exp / "final").exists()
    run(*recipe.train_command(PAUSING))
    assert same_tensors(recipe.final_weights(), undisturbed.final_weights())


@pytest.mark.parametrize(
    ("number", "cause"),
    [pytest.param(signal.SIGKILL, "died", marks=pytest.mark.torch), (signal.SIGSTOP, "hung")],
)
def test_a_lost_worker_is_named_and_the_run_goes_on_by_itself(recipe, undisturbed, number, cause):
    recipe.warm_start(PAUSING)
    command = recipe.train_command(f"{PAUSING} parallel.deadline_seconds=6")
    with paused(recipe, command, at_pass=11, workers=2) as (process, workers):
        rank = int(workers[0] == int((recipe.root / "worker.1").read_text()))
        os.kill(workers[0], number)
        (recipe.root / "gate").unlink()
        assert process.wait(180) == 0, process.stderr.read()
    (restart,) = recipe.events("restart")
    assert (restart["worker"], restart["cause"]) == (rank, cause)
    assert restart["step"] > recipe.events("phase")[1]["step"]
    assert same_tensors(recipe.final_weights(), undisturbed.final_weights())


def test_the_soak_script(recipe):
    soak = [sys.executable, ROOT / "bench/soak.py", "--stops", 2, recipe.root]
    printed = run(*soak, *recipe.run_sh("--set", "train.epochs=30")).stdout
    assert printed.endswith("After 2 stops, the weights are exactly those of the undisturbed run.\n")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 75)])
def test_a_stopped_warm_start_ends_on_the_same_weights(recipe, undisturbed, number, status):
    with paused(recipe, recipe.train_command(PAUSING, phase="warm"), at_pass=10, workers=1) as (
        process,
        (worker,),
    ):
        process.send_signal(number)
        wait_until(lambda: list(recipe.root.glob("signalled.*")) or not is_running(worker))
        (recipe.root / "gate").unlink()
        assert process.wait(120) == status
    recipe.warm_start(PAUSING)
    assert recipe.events("resume")[0]["step"] == (10 if status == 75 else recipe.events("dev")[0]["step"])
    run(*recipe.train_command(PAUSING))
    assert same_tensors(recipe.final_weights(), undisturbed.final_weights())


def test_ctrl_c_on_run_sh_saves_and_another_number_of_workers_goes_on(recipe):
    recipe.warm_start(PAUSING)
    command = recipe.run_sh("--stage", 6, "--stop-stage", 6, "--set", PAUSING)
    with paused(recipe, command, at_pass=2, workers=2) as (process, _):
        os.killpg(process.pid, signal.SIGINT)
        os.killpg(process.pid, signal.SIGINT)  # people press it twice
        wait_until(lambda: list(recipe.root.glob("signalled.*")))
        (recipe.root / "gate").unlink()
        assert process.wait(120) == 75
        assert process.stderr.read().splitlines() == [
            f"ballast: stopped at step {recipe.events('stop')[0]['step']}; run the same command to resume."
        ]
    run(*command, "--num-jobs", 3)
    assert [event["workers"] for event in recipe.events("phase")[1:]] == [2, 3]
    assert recipe.metrics()[-1]["epoch"] == 6
    sampler = sampler_of(recipe)
    batches = sum(len(sampler.epoch(epoch)) for epoch in range(6))
    assert (
        Checkpoint.open(checkpoint_folders(recipe.exp)[-1]).state.progress.updates == batches
    )  # each exactly once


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
    assert len(recipe.events("restart")) == 1
    assert report.strip().endswith("ZeroDivisionError: a bug in the user's model")
    (death,) = recipe.events("died")
    assert death["cause"] == "raised"
    assert death["message"].endswith("worker 1 failed: ZeroDivisionError: a bug in the user's model")


@pytest.mark.cuda
def test_two_workers_learn_on_gpus(recipe):
    overrides = "train.device=cuda train.epochs=12"
    recipe.warm_start(overrides)
    output = run(*recipe.train_command(overrides)).stdout
    assert f"over {'nccl' if torch.cuda.device_count() > 1 else 'gloo'}" in output
    assert recipe.events("dev")[-1]["error"] < 20
