"""Against a real Slurm."""

import importlib
import os
import signal
import sys

import pytest

from local_slurm import cluster, queue
from support import ROOT, is_running, refusal, run, started, wait_until

SLURM = ROOT / "utils/slurm.py"
SLEEPER = ["bash", "-c", "trap '' TERM; echo $$ > pid.part; mv pid.part pid; while :; do sleep 0.1; done"]
pytestmark = pytest.mark.usefixtures("slurm")


def test_jobs_get_their_numbers_logs_and_text_and_take_turns(tmp_path):
    texts = ["part.JOB", "$(touch made)", "it's", "two\nlines", "PLAN", "*"]
    turns = ["echo", "in", ">>", "order", ";", "sleep", "0.3", ";", "echo", "out", ">>", "order", ";"]
    log = "my 100%a log/JOB.log"
    run(SLURM, "--max-jobs-run", 1, "JOB=2001:2003", log, *turns, "printf", r"%s\n", *texts, cwd=tmp_path)
    printed = (tmp_path / "my 100%a log/2002.log").read_text()
    assert "\n".join(["", "part.2002", *texts[1:], "# Ended with status 0"]) in printed
    assert (tmp_path / "order").read_text().split() == ["in", "out"] * 3
    assert not (tmp_path / "made").exists()


def test_requests_and_the_sites_flags_reach_slurm(tmp_path):
    (tmp_path / "conf").mkdir()
    rules = (
        "\ufeffcommand sbatch --partition=other  # here\r\ndefault time=7\r\noption note=* --comment $0\r\n"
    )
    (tmp_path / "conf/slurm.conf").write_text(rules)
    show = ["bash", "-c", "scontrol show job $SLURM_JOB_ID"]
    run(SLURM, "--mem", "1G", "--num-threads", 2, "--note", "mine", "log", *show, cwd=tmp_path)
    fields = {"Partition=other", "TimeLimit=00:07:00", "MinMemoryNode=1G", "CPUs/Task=2", "Comment=mine"}
    assert fields <= set((tmp_path / "log").read_text().split())


@pytest.mark.parametrize(
    ("options", "nodes"),
    [("--nodes 2", 2), ("--gpus-per-node 2 --gpu 3", 2), ("--nodes 2 --gpus-per-node 2 --gpu 1", 1)],
)
def test_a_job_spans_the_nodes_that_its_gpus_need(tmp_path, options, nodes):
    job = ["bash", "-c", "echo ${BALLAST_NODE-alone} > $SLURMD_NODENAME.node"]
    run(SLURM, *options.split(), "log", *job, cwd=tmp_path)
    places = sorted(path.read_text().split(":")[0].strip() for path in tmp_path.glob("*.node"))
    assert places == (["0/2@127.0.0.1", "1/2@127.0.0.1"] if nodes == 2 else ["alone"])


def test_a_failure_shows_the_task_slurms_reason_and_the_log(tmp_path):
    job = "echo reason JOB; exit $((JOB == 2 ? 7 : 0))"
    lines = run(SLURM, "JOB=1:3", "JOB.log", "bash", "-c", job, status=7, cwd=tmp_path).stderr.splitlines()
    assert lines[0].startswith("slurm.py: task 2 (")
    assert "ended as FAILED (NonZeroExitCode) on n" in lines[0]
    assert lines[-2:] == [
        "slurm.py: 1 of 3 jobs failed, the first with status 7; its log is 2.log",
        "  reason 2",
    ]


def test_a_job_that_somebody_cancels_in_the_queue_is_a_failure(tmp_path):
    (tmp_path / "site.conf").write_text("command sbatch --partition=closed")
    with started(SLURM, "--config", "site.conf", "log", "true", cwd=tmp_path) as process:
        wait_until(queue)
        run("scancel", *queue())
        assert process.wait(120) == 1
        assert "ended as CANCELLED" in process.stderr.read()


def test_ctrl_c_cancels_running_and_waiting_jobs(tmp_path):
    command = [SLURM, "--max-jobs-run", 1, "JOB=1:2", "JOB.log", "touch", "JOB.ran", ";", "sleep", 600]
    with started(*command, cwd=tmp_path) as process:
        wait_until((tmp_path / "1.ran").exists)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 75
    assert not queue()
    assert not (tmp_path / "2.ran").exists()


def test_a_job_does_not_outlive_a_killed_slurm_py(tmp_path):
    with started(SLURM, "log", *SLEEPER, cwd=tmp_path) as process:
        wait_until((tmp_path / "pid").exists)
        os.killpg(process.pid, signal.SIGKILL)
    # Slurm's own SIGKILL, after a plain scancel, would come only after 30 s.
    wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())), seconds=10)
    wait_until(lambda: not queue())


@pytest.mark.parametrize(
    ("options", "rules", "message"),
    [
        ("--mem 1T", "", "Slurm refused the job (sbatch: error: Memory"),
        ("--gpu 1", "option gpu=* --gres=gpu:$0", "Invalid generic resource"),
        ("--gpus 1", "", "did you mean --gpu?"),
        ("--nodes two", "", "--nodes takes a whole number"),
        ("--nodes 2 --gpus-per-node 2 --gpu 5", "", "5 GPUs do not fit"),
        ("--config nowhere", "", "cannot read nowhere"),
        ("", "\npartition=gpu", "slurm.conf:2 should be"),
    ],
)
def test_a_mistake_gets_one_sentence(tmp_path, options, rules, message):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/slurm.conf").write_text(rules)
    assert message in refusal(SLURM, *options.split(), "log", "true", cwd=tmp_path)


def test_a_gpu_comes_with_cores_and_only_a_job_that_asked_knows_of_one(tmp_path):
    probe = (
        "import os; from ballast.system.allocation import *; "
        "print('found', os.environ['SLURM_CPUS_PER_TASK'], gpu_grant(), was_given_no_gpu())"
    )
    with cluster(with_gpus=True):
        for options, expected in {
            "--gpu 1": "4 SLURM_JOB_GPUS=0 False",
            "--gpu 1 --num-threads 2": "2 SLURM_JOB_GPUS=0 False",
            "": "1 None True",
        }.items():
            env = {"CUDA_VISIBLE_DEVICES": "0"}  # as a login node may have it
            run(SLURM, *options.split(), "log", sys.executable, "-c", probe, cwd=tmp_path, env=env)
            assert f"found {expected}\n" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("nodes", "cores"),
    [
        (["64 (null)"], None),
        (["128 (null)", "64 gpu:a100:4(S:0-1),shard:16"], 4),
        (["24 gpu:8", "64 gpu:4"], 3),
        (["16+ gpu:1g.10gb:7(S:0),gpu:2080:1"], 2),
        (["4 gpu:t4:8"], 1),
        (["3 gpu"], 3),
        (["4 gpu:t4,gpu:v100(S:0),gpumem:16"], 2),
    ],
)
def test_no_more_cores_are_asked_for_than_every_gpu_node_has(tmp_path, monkeypatch, nodes, cores):
    (tmp_path / "sinfo").write_text("#!/bin/sh\n" + "".join(f"echo '{node}'\n" for node in nodes))
    (tmp_path / "sinfo").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path), prepend=":")
        patch.syspath_prepend(ROOT / "utils")
        assert importlib.import_module("slurm_request").cores_per_gpu() == cores
