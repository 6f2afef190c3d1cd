import errno
import fcntl
import sys

import pytest

from ballast.errors import InputError
from ballast.report.status import describe_experiment, record_jobs
from ballast.storage.locking import lock_experiment
from support import run


def test_a_run_under_way_shows_its_phase_progress_and_time_left(recipe):
    recipe.warm_start()
    with (recipe.exp / "metrics.jsonl").open("a") as file:
        file.write('{"step": 20, "epoch": 2, "loss": 0.5, "seconds_left": 3725}\n{"half a li')
    assert dict(describe_experiment(recipe.exp))["State"].startswith("not running")
    with lock_experiment(recipe.exp):
        shown = dict(describe_experiment(recipe.exp))
    assert shown["State"] == "training"
    assert shown["Phase"].startswith("warm start on one worker")
    assert shown["Progress"].startswith("epoch 2.0 of 4 (50%), step 20, loss 0.500")
    assert shown["Time left"].startswith("1:02:05")
    assert "the warm start is over" in shown["Events"]


def test_a_finished_run_names_its_model(trained):
    shown = dict(describe_experiment(trained.exp))
    assert shown["State"].endswith("exp/ctc/final")
    assert "Time left" not in shown


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no experiment"):
        list(describe_experiment(tmp_path))


@pytest.fixture
def slurm_says(tmp_path, monkeypatch):
    """Gives a function that sets what a mock of squeue or of sacct prints."""

    def answer(program, rows):
        (tmp_path / "bin" / program).write_text(f"#!/bin/sh\nprintf '{rows}'\n")
        (tmp_path / "bin" / program).chmod(0o755)

    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return answer


def state_of(exp):
    return dict(describe_experiment(exp))["State"]


@pytest.mark.parametrize(
    ("program", "row", "expected"),
    [
        ("squeue", "7|OUT_OF_MEMORY (None)", "died: Slurm ended job 7 as OUT_OF_MEMORY; raise --mem"),
        ("sacct", "7|TIMEOUT", "died: Slurm ended job 7 as TIMEOUT; raise --time"),
        ("sacct", "7|CANCELLED by 0", "died: Slurm ended job 7 as CANCELLED by 0; the same command"),
        ("squeue", "7|PENDING (BeginTime)", "waiting for job 7"),
        ("sacct", "", "in job 7, was killed and left no trace"),
    ],
)
def test_slurm_is_asked_why_a_job_was_killed(tmp_path, slurm_says, program, row, expected):
    killed = "import os, sys, pathlib, ballast.storage.locking as locking\n"
    killed += "with locking.lock_experiment(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    run(sys.executable, "-c", killed, tmp_path, status=-9, env={"SLURM_JOB_ID": 7})
    slurm_says(program, row)
    assert expected in state_of(tmp_path)


def test_a_failed_job_of_a_detached_run_counts_until_a_later_run(tmp_path, slurm_says):
    record_jobs(tmp_path, {"1": "7", "2": "8", "3": "9"})
    slurm_says("squeue", r"7|COMPLETED (None)\n8|FAILED (NonZeroExitCode)\n9|CANCELLED (None)\n")
    assert state_of(tmp_path) == (
        f"died: job 8, of stage 2, ended as FAILED (NonZeroExitCode); see {tmp_path}/log/stage_2.log"
    )
    with lock_experiment(tmp_path):
        pass
    assert state_of(tmp_path).startswith("not running")


def test_a_run_is_not_called_dead_where_there_are_no_locks(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with lock_experiment(tmp_path):
        assert "is training or was killed" in state_of(tmp_path)
