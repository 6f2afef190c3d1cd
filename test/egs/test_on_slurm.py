"""A recipe on two nodes of a real Slurm, with nothing changed but cmd.sh."""

import os
import signal

import pytest

from local_slurm import queue
from support import PAUSING, is_running, paused, refusal, run, same_tensors, wait_until

pytestmark = pytest.mark.usefixtures("slurm")


@pytest.fixture
def run_sh(recipe, tmp_path):
    run("ballast", "new", tmp_path / "kit", "--from", "yesno")
    commands = tmp_path / "kit/cmd.sh"
    commands.write_text(
        commands.read_text()
        .replace("cuda_cmd=run.py", "cuda_cmd='slurm.py --nodes 2'")
        .replace("=run.py", "=slurm.py")
    )
    return [tmp_path / "kit/run.sh", *recipe.run_sh("--set", PAUSING)[1:]]


def test_a_run_on_two_nodes_survives_a_dead_worker_and_a_requeue(recipe, run_sh, undisturbed):
    recipe.warm_start(PAUSING)
    with paused(recipe, [*run_sh, "--stage", 6, "--stop-stage", 6], at_pass=5, workers=2) as (process, first):
        assert queue(fields="%N") == ["n[1-2]"]
        os.kill(first[1], signal.SIGKILL)
        wait_until(lambda: len(list(recipe.root.glob("paused.*"))) == 4)
        run("scontrol", "requeue", *queue())
        wait_until(lambda: queue(fields="%T") != ["RUNNING"])
        (recipe.root / "gate").unlink()
        assert process.wait(300) == 0, process.stderr.read()
    assert "2 workers on 2 nodes" in recipe.events("phase")[1]["message"]
    assert [event["cause"] for event in recipe.events("restart")] == ["died"]
    assert same_tensors(recipe.final_weights(), undisturbed.final_weights())


def test_detached_stages_follow_each_other_past_a_time_limit(recipe, run_sh, undisturbed):
    recipe.warm_start(PAUSING)
    gate, command = recipe.root / "gate", [*run_sh, "--stage", 6, "--nj", 1, "--detach", "true"]
    gate.touch()
    run(*command, env={"PAUSE_AT": 5, "PAUSE_FILE": gate})
    wait_until(lambda: len(list(recipe.root.glob("paused.*"))) == 2)
    status = run("ballast", "status", recipe.exp).stdout
    assert status.startswith("State:     training\n")
    assert "RUNNING" in status
    assert "PENDING (Dependency)" in status
    assert "has jobs in the queue" in refusal(*command)

    # Slurm sends its warning at its next look at the time limits, which it takes every 30 s.
    (job,) = queue("--states=RUNNING")
    run("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    wait_until(lambda: list(recipe.root.glob("signalled.*")))
    run("scontrol", "update", f"JobId={job}", "TimeLimit=60")  # or a slow second start is warned too
    gate.unlink()
    wait_until(lambda: not queue(), seconds=300)
    assert "Restarts=1" in run("scontrol", "show", "job", job).stdout
    assert recipe.events("resume")[-1]["step"] == recipe.events("stop")[0]["step"]
    assert same_tensors(recipe.final_weights(), undisturbed.final_weights())
    assert "decode_test_" in run("ballast", "status", recipe.exp).stdout.splitlines()[-1]


def test_a_failed_stage_cancels_the_detached_stages_after_it(recipe, run_sh):
    run(*run_sh, "--stage", 6, "--detach", "true")
    wait_until(lambda: not queue())
    status = run("ballast", "status", recipe.exp).stdout
    assert "FAILED" in status
    assert "CANCELLED" in status
    assert "run stage 5 first" in (recipe.exp / "log/stage_6.log").read_text()


def test_no_worker_outlives_a_killed_run_sh(recipe, run_sh):
    recipe.warm_start(PAUSING)
    with paused(recipe, [*run_sh, "--stage", 6], at_pass=2, workers=2) as (process, workers):
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, workers)), seconds=10)


def test_detaching_needs_slurm_py(recipe):
    assert "--detach needs slurm.py" in refusal(*recipe.run_sh("--detach", "true"))
