import fcntl
import json
import os
import pty
import struct
import termios
from contextlib import suppress

from support import ballast, run, started

METRICS = {"step": 5, "epoch": 1.5, "loss": 0.25, "lr": 0.01, "audio_seconds_per_second": 300}
METRICS |= {"stage_end_epoch": 4, "seconds_left": 3725}
EVENT = {"step": 5, "kind": "skip", "message": "skipped a step"}
JOB = 'echo "$1" >> "$0/metrics.jsonl"; echo "$2" >> "$0/events.jsonl"; echo trouble >&2; exit 3'


def watch(exp):
    (exp / "events.jsonl").write_text(json.dumps(EVENT | {"message": "from an earlier run"}) + "\n")
    return ["ballast", "step", "watch", exp, "bash", "-c", JOB, exp, json.dumps(METRICS), json.dumps(EVENT)]


def test_a_log_gets_plain_lines(tmp_path):
    result = run(*watch(tmp_path), status=3)
    assert result.stdout.splitlines() == [
        "step 5: epoch 1.5, loss 0.250, lr 0.01, 300x real time, 1:02:05 left in this stage",
        "step 5: skipped a step",
    ]
    assert result.stderr == "trouble\n"


def test_a_terminal_gets_a_bar_with_the_time_left(tmp_path):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    shown = b""
    with started(*watch(tmp_path), stdout=terminal):
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"\repoch 1.5/4 |" in shown
    assert b"| loss 0.250, 1:02:05 left" in shown
    assert b"step 5: skipped a step" in shown
    assert b"real time" not in shown


def test_stage_2_shows_how_many_utterances_its_jobs_have_done(recipe):
    data, store = recipe.data / "train", recipe.data / "fbank/train"
    ballast("step", "features-start", *recipe.options(), "--jobs", 3, data, store)
    for job, done in [(1, 16), (3, 32)]:
        ballast("step", "features-job", "--job", job, data, store)
        shown = run("ballast", "step", "watch-features", "--every=0", store, "true").stdout
        assert shown.splitlines()[-1] == f"{store}: {done} of 48 utterances"
