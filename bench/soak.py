#!/usr/bin/env python3
"""Stops a two-worker run again and again at random moments, and checks that it ends on the same weights.

usage: bench/soak.py [--stops N] [--seed N] WORK_DIR RUN_SH [its options]

WORK_DIR has been through stage 4. The runs go to exp/soak in it.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ballast.storage.events import EVENTS_FILE, METRICS_FILE, read_records
from ballast.storage.locking import is_locked
from ballast.storage.tensors import load_tensors, tensors_digest
from ballast.system.parent_watch import is_alive

TARGETS = ("the process group", "run.sh", "the launcher", "a worker")
MOST_SECONDS_AFTER_RUN_SH = 10
NEAR_STEPS = 10


def last_step(exp: Path) -> int:
    return next((line["step"] for line in reversed(read_records(exp / METRICS_FILE))), 0)


def choose_steps(calm: Path, count: int, draw: random.Random) -> list[float]:
    """Returns the steps to stop at. A third lie around the end of the warm start, however short that is."""
    switch = next(e["step"] for e in read_records(calm / EVENTS_FILE) if e["kind"] == "warm_start_end")
    near = [draw.uniform(switch - NEAR_STEPS, switch + NEAR_STEPS) for _ in range(count // 3)]
    return sorted(near + [draw.uniform(0, 0.9 * last_step(calm)) for _ in range(count - len(near))])


def stop(run: subprocess.Popen[bytes], target: str, number: signal.Signals) -> str:
    """Sends a signal to `target`, and checks that the run ends cleanly unless it should go on.

    Returns who got the signal, which is the process group if the target has not started yet.
    """
    family = {}
    for process in psutil.Process(run.pid).children(recursive=True):
        with suppress(psutil.Error):
            family[process] = process.cmdline()
    candidates = {
        "run.sh": [run.pid],
        "the launcher": [p.pid for p, words in family.items() if words[2:4] == ["step", "train"]],
        "a worker": [p.pid for p, words in family.items() if "--multiprocessing-fork" in words],
    }.get(target)
    os.kill(candidates[-1] if candidates else -run.pid, number)
    if target != "a worker" or not candidates or number != signal.SIGKILL:  # a run outlives a killed worker
        status = run.wait()
        if number == signal.SIGTERM and status != 75:
            sys.exit(f"SIGTERM to {target} gave status {status}, not 75.")
        deadline = time.monotonic() + MOST_SECONDS_AFTER_RUN_SH
        while any(is_alive(process.pid) for process in family):
            if time.monotonic() > deadline:
                sys.exit(f"a process outlived run.sh after {number.name} to {target}.")
            time.sleep(0.05)
    return target if candidates else TARGETS[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--stops", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("run_sh", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    folder, draw = args.work_dir.absolute() / "exp/soak", random.Random(args.seed)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)

    def start(name: str) -> subprocess.Popen[bytes]:
        options = ["--work-dir", args.work_dir, "--exp", folder / name, "--num-jobs", "2"]
        options += ["--stage", "5", "--stop-stage", "6", "--set", "train.log_every=1"]
        with (folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen([*args.run_sh, *options], stdout=log, stderr=log, start_new_session=True)

    if start("calm").wait():
        sys.exit(f"the undisturbed run failed; see {folder}/calm.log")
    exp, run = folder / "stormy", start("stormy")
    for count, step in enumerate(choose_steps(folder / "calm", args.stops, draw), start=1):
        run = run if run.poll() is None else start("stormy")
        # A step that has been passed already makes a stop while the run starts up.
        while last_step(exp) < step and run.poll() is None:
            time.sleep(0.02)
        time.sleep(draw.uniform(0.1, 0.6))
        if run.poll() is not None:
            sys.exit(f"the run ended with status {run.returncode} before stop {count}; see {exp}.log")
        number, where = (
            draw.choice([signal.SIGKILL, signal.SIGTERM]),
            f"step {last_step(exp)}" if is_locked(exp) else "",
        )
        print(
            f"{count}: {number.name} to {stop(run, draw.choice(TARGETS), number)}, at {where or 'start-up'}"
        )
    if (run if run.poll() is None else start("stormy")).wait():
        sys.exit(f"the last attempt failed; see {exp}.log")
    calm, stormy = (load_tensors(folder / name / "final/model.safetensors") for name in ("calm", "stormy"))
    if tensors_digest(calm) != tensors_digest(stormy):
        sys.exit(f"after {args.stops} stops, the weights differ from those of the undisturbed run.")
    print(f"After {args.stops} stops, the weights are exactly those of the undisturbed run.")


if __name__ == "__main__":
    main()
