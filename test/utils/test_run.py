import signal

import pytest

from support import ROOT, is_running, refusal, run, started, wait_until

RUN = ROOT / "utils/run.py"


def test_each_job_gets_its_number_and_its_log(tmp_path):
    run(RUN, "--gpu", 1, "JOB=2:4", "--mem", "2G", "my log/JOB.log", "echo", "part.JOB", cwd=tmp_path)
    assert sorted(path.name for path in (tmp_path / "my log").iterdir()) == ["2.log", "3.log", "4.log"]
    assert "\npart.3\n# Ended with status 0" in (tmp_path / "my log/3.log").read_text()


def test_operators_act_and_everything_else_stays_text(tmp_path):
    texts = ["two words", "$(touch made)", "it's", "a|b", "*", ""]
    run(RUN, "log", "printf", r"%s\n", *texts, "|", "cat", ">", "out file", cwd=tmp_path)
    assert (tmp_path / "out file").read_text().splitlines() == texts
    assert not (tmp_path / "made").exists()


def test_a_failure_shows_the_log_and_passes_on_the_status(tmp_path):
    job = "echo reason JOB; exit $((JOB == 1 ? 0 : 7))"
    result = run(RUN, "JOB=1:3", "JOB.log", "bash", "-c", job, "|", "cat", status=7, cwd=tmp_path)
    assert (
        result.stderr == "run.py: 2 of 3 jobs failed, the first with status 7; its log is 2.log\n  reason 2\n"
    )


def test_jobs_run_together_unless_limited(tmp_path):
    meet = "touch JOB.here; until [ -e 1.here ] && [ -e 2.here ]; do sleep 0.01; done"
    run(RUN, "JOB=1:2", "JOB.log", "bash", "-c", meet, cwd=tmp_path)
    turns = "echo in >> order; sleep 0.1; echo out >> order"
    run(RUN, "--max-jobs-run", 1, "JOB=1:3", "JOB.log", "bash", "-c", turns, cwd=tmp_path)
    assert (tmp_path / "order").read_text().split() == ["in", "out"] * 3


def test_a_signal_ends_running_jobs_and_starts_no_more(tmp_path):
    job = "echo $$ > pid.part; mv pid.part JOB.pid; exec sleep 600"
    with started(RUN, "--max-jobs-run", 1, "JOB=1:2", "JOB.log", "bash", "-c", job, cwd=tmp_path) as process:
        wait_until((tmp_path / "1.pid").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 75
        assert not is_running(int((tmp_path / "1.pid").read_text()))
    assert not (tmp_path / "2.log").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["log"], "give a log file and a command"),
        (["JOB=1:2", "log", "true"], "put JOB in its name"),
        (["JOB=3:1", "JOB.log", "true"], "holds no job"),
        (["JOB=1:", "JOB.log", "true"], "not a range"),
        (["--gpus", "1", "log", "true"], "unknown option --gpus"),
    ],
)
def test_a_mistake_gets_one_sentence(tmp_path, args, message):
    assert message in refusal(RUN, *args, cwd=tmp_path)
