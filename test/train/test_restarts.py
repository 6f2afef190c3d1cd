"""A stage of one worker, in real processes: it restarts itself, and says why if it dies."""

import os
import resource
import signal
import sys

import psutil
import pytest

from ballast.report.status import describe_experiment
from ballast.storage.locking import is_locked
from support import PAUSING, faulty, is_running, paused, refusal, run, same_tensors, started, wait_until

# The command's own way of running a stage, around work that needs no torch and so starts at once.
PROGRAM = """
import os, signal, sys, time
from pathlib import Path
from ballast.errors import exit_on_error
from ballast.parallel.sole_worker import own_heartbeat
from ballast.train.deaths import recording_death
from ballast.train.restarts import run_alone_with_restarts

def stage():
    assert "torch" not in sys.modules
    with (exp / "starts").open("a") as file:
        print(os.getpid(), file=file)
    starts = len((exp / "starts").read_text().split())
    own_heartbeat().beat()
    exec(sys.argv[2])

exp = Path(sys.argv[1])
with exit_on_error(), recording_death(exp):
    run_alone_with_restarts(stage, exp, deadline=float(sys.argv[3]))
"""


def stage_of(exp, code, deadline=600):
    return [sys.executable, "-c", PROGRAM, exp, code, deadline]


def state_of(exp):
    return dict(describe_experiment(exp))["State"]


def starts_in(exp):
    return list(map(int, (exp / "starts").read_text().split())) if (exp / "starts").exists() else []


@pytest.mark.parametrize(
    ("phase", "at_pass", "number", "cause"),
    [
        pytest.param("warm", 3, signal.SIGKILL, "died", marks=pytest.mark.torch),
        ("parallel", 11, signal.SIGSTOP, "hung"),
    ],
)
def test_a_lost_worker_starts_again_and_ends_on_the_same_weights(recipe, phase, at_pass, number, cause):
    recipe.train(PAUSING, "undisturbed")
    if phase == "parallel":
        recipe.warm_start(PAUSING)
    deadline = 5 if cause == "hung" else 300
    command = recipe.train_command(f"{PAUSING} parallel.deadline_seconds={deadline}", phase=phase, workers=1)
    with paused(recipe, command, at_pass, workers=1) as (process, (worker,)):
        assert not any("libtorch" in part.path for part in psutil.Process(process.pid).memory_maps())
        os.kill(worker, number)
        (recipe.root / "gate").unlink()
        wait_until(lambda: recipe.events("restart"))
        assert is_locked(recipe.exp)
        assert process.wait(180) == 0, process.stderr.read()
    (restart,) = recipe.events("restart")
    assert (restart["worker"], restart["cause"]) == (0, cause)
    assert restart["message"].endswith("from the beginning") == (phase == "warm")
    recipe.train(PAUSING)
    assert same_tensors(recipe.final_weights(), recipe.final_weights("undisturbed"))


def test_a_bug_is_tried_twice_and_then_shown(recipe):
    report = run(*recipe.train_command(faulty("raise", first=2), phase="warm"), status=1).stderr
    assert "Traceback" in report
    assert [event["cause"] for event in recipe.events("restart") + recipe.events("died")] == ["raised"] * 2
    assert run("ballast", "status", recipe.exp).stdout.splitlines()[0] == (
        "State:     died: 2 starts from the beginning have failed; in the last, worker 0 failed: "
        "ZeroDivisionError: a bug in the user's model"
    )


def test_a_bug_before_the_first_step_is_not_tried_again(recipe):
    run(*recipe.train_command("model.class=endurance_models:Stillborn", phase="warm"), status=1)
    assert [event["kind"] for event in recipe.events()] == ["died"]
    assert state_of(recipe.exp).endswith("ZeroDivisionError: a bug in the constructor")


def test_bad_input_is_recorded_until_a_run_goes_well(recipe):
    complaint = refusal(*recipe.train_command(workers=1))
    assert state_of(recipe.exp) == complaint.replace("ballast:", "died:")
    assert [(event["kind"], event["cause"]) for event in recipe.events()] == [("died", "input")]
    recipe.warm_start()
    assert state_of(recipe.exp).startswith("not running")


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "died (SIGKILL"),
        ("os.abort()", "died (SIGABRT)"),
        ("os._exit(7)", "died (status 7)"),
    ],
)
def test_a_worker_that_keeps_dying_is_started_four_times(tmp_path, code, why):
    assert why in run(*stage_of(tmp_path, code), status=1, cwd=tmp_path).stderr
    assert len(starts_in(tmp_path)) == 4
    assert state_of(tmp_path).startswith("died: 4 starts from the beginning have failed")
    assert why in state_of(tmp_path)


def test_each_new_checkpoint_earns_new_starts(tmp_path):
    code = "(exp / f'checkpoints/step-{starts:09}').mkdir(parents=True); os._exit(starts < 7)"
    assert run(*stage_of(tmp_path, code)).stdout.count("starting again") == 6


def test_the_deadline_doubles_after_a_hang(tmp_path):
    printed = run(*stage_of(tmp_path, "time.sleep(600 * (starts < 3))", deadline=0.5)).stdout
    assert "no progress for 0.5 s" in printed and "no progress for 1 s" in printed


@pytest.mark.parametrize("target", ["parent", "worker", "both"])
def test_a_stop_signal_is_no_death(tmp_path, target):
    with started(*stage_of(tmp_path, "time.sleep(600)")) as process:
        wait_until(lambda: starts_in(tmp_path))
        (worker,) = starts_in(tmp_path)
        os.kill({"parent": process.pid, "worker": worker, "both": -process.pid}[target], signal.SIGINT)
        assert process.wait(60) == 75
        assert process.stderr.read() == "ballast: stopped by a signal; run the same command to resume.\n"
    assert len(starts_in(tmp_path)) == 1
    assert state_of(tmp_path).startswith("not running")


def test_a_killed_stage_takes_its_worker_along_and_is_known_by_its_lock(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with started(*stage_of(tmp_path, "time.sleep(600)")) as process:
        wait_until(lambda: starts_in(tmp_path))
        assert state_of(tmp_path) == "training"
        process.kill()
        wait_until(lambda: not is_running(*starts_in(tmp_path)) and not is_locked(tmp_path), seconds=10)
    assert state_of(tmp_path).startswith(f"died: process {process.pid} on ")
    assert "was killed and left no trace" in state_of(tmp_path)


def test_a_death_is_known_though_the_disk_has_no_room_for_its_event(tmp_path):
    # Files may keep their size but not grow, as on a full disk.
    (tmp_path / "events.jsonl").write_text('{"step": 0, "kind": "phase", "message": "warm start"}\n' * 100)
    code = "raise OSError(28, os.strerror(28), str(exp / 'model'))"
    limit = (resource.RLIMIT_FSIZE, (4096, 4096))
    refusal(*stage_of(tmp_path, code), preexec_fn=lambda: resource.setrlimit(*limit))
    assert "died" not in (tmp_path / "events.jsonl").read_text()
    assert state_of(tmp_path).startswith("died: ")
    assert f"{tmp_path / 'model'}" in state_of(tmp_path)
