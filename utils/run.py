#!/usr/bin/env python3
"""Runs a command, or numbered copies of it, on this machine, with the output in log files.

usage: run.py [--max-jobs-run N] [JOB=1:N] LOG COMMAND...

  run.py exp/log/train.log ballast step train ...
  run.py JOB=1:4 exp/log/count.JOB.log sort part.JOB '|' uniq -c '>' counts.JOB

JOB, or any other name before '=', is replaced by the job's number in LOG and COMMAND. An argument that
is exactly a shell operator (| > >> < 2> 2>&1 && || ;) acts as one; every other argument stays text.
Requests for a cluster's resources (--gpu, --mem, --num-threads, --time, ...) are accepted and ignored.
The exit status is that of the first job that failed.
"""

# This script needs only the standard library, so that it runs before anything is installed.

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

OPERATORS = {"|", ">", ">>", "<", "2>", "2>&1", "&&", "||", ";"}
RESOURCE_OPTIONS = {"--gpu", "--mem", "--num-threads", "--time", "--nodes", "--gpus-per-node", "--config"}
BAD_INPUT, GAVE_UP, STOPPED = 2, 3, 75
TAIL_LINES = 15


@dataclass(frozen=True)
class Job:
    log: Path
    script: str


def usage_error(message: str) -> NoReturn:
    print(f"run.py: {message}", file=sys.stderr)
    sys.exit(BAD_INPUT)


def parse(args: list[str]) -> tuple[list[Job], int]:
    """Returns the jobs, and how many may run at once."""
    name, numbers, limit = "", range(1), 0
    while args:
        if args[0] in ("-h", "--help"):
            print(__doc__)
            sys.exit(0)
        elif array := re.fullmatch(r"([A-Za-z_]\w*)=(\d+)(?::(\d+))?", args[0]):
            name, numbers = array[1], range(int(array[2]), int(array[3] or array[2]) + 1)
            if not numbers:
                usage_error(f"{args[0]} holds no job; write it as {name}=1:N.")
            args = args[1:]
        elif re.fullmatch(r"[A-Za-z_]\w*=[^/]*:[^/]*", args[0]):
            usage_error(f"{args[0]} is not a range of jobs; write it as JOB=1:N.")
        elif args[0] == "--max-jobs-run":
            if len(args) < 2 or not args[1].isdecimal() or int(args[1]) < 1:
                usage_error("--max-jobs-run takes a whole number of 1 or more.")
            limit, args = int(args[1]), args[2:]
        elif args[0] in RESOURCE_OPTIONS:
            args = args[2:]
        elif args[0].startswith("-"):
            usage_error(f"unknown option {args[0]}; see run.py --help.")
        else:
            break
    if len(args) < 2:
        usage_error("give a log file and a command, as in: run.py [JOB=1:N] LOG COMMAND...")
    if len(numbers) > 1 and name not in args[0]:
        usage_error(f"the jobs would share the log {args[0]}; put {name} in its name.")
    jobs = []
    for number in numbers:
        log, *words = (arg.replace(name, str(number)) if name else arg for arg in args)
        jobs.append(
            Job(Path(log), " ".join(word if word in OPERATORS else shlex.quote(word) for word in words))
        )
    return jobs, limit or len(jobs)


class Runner:
    def __init__(self) -> None:
        self._running: list[subprocess.Popen[bytes]] = []
        self._stopping = False

    def stop(self, *_: object) -> None:
        self._stopping = True
        for process in self._running:
            process.terminate()

    def run(self, job: Job) -> int:
        if self._stopping:
            return STOPPED
        job.log.parent.mkdir(parents=True, exist_ok=True)
        started = time.monotonic()
        with job.log.open("wb", buffering=0) as log:
            script = job.script.replace("\n", "\n# ")
            log.write(os.fsencode(f"# {script}\n# Started {time.ctime()} on {socket.gethostname()}\n"))
            process = subprocess.Popen(
                ["bash", "-o", "pipefail", "-c", job.script], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            self._running.append(process)
            if self._stopping:
                process.terminate()
            code = process.wait()
            # A job that finishes despite the signal must still stop the script that called us.
            status = STOPPED if self._stopping and code <= 0 else code if code >= 0 else 128 - code
            log.write(f"# Ended with status {status} after {time.monotonic() - started:.0f} s\n".encode())
        return status


def explain(job: Job, status: int, failed: int, total: int) -> str:
    lines = job.log.read_text(errors="replace").splitlines() if job.log.exists() else []
    output = [line for line in lines if not line.startswith("# ")]
    if status in (BAD_INPUT, GAVE_UP, STOPPED) and output and output[-1].startswith("ballast: "):
        return output[-1]  # it has said all there is to say
    if status == STOPPED:
        return "run.py: stopped by a signal."
    what = f"{failed} of {total} jobs failed, the first" if total > 1 else "the job failed"
    return "\n  ".join([f"run.py: {what} with status {status}; its log is {job.log}", *output[-TAIL_LINES:]])


def main() -> int:
    jobs, limit = parse(sys.argv[1:])
    runner = Runner()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, runner.stop)
    try:
        with ThreadPoolExecutor(limit) as pool:
            statuses = list(pool.map(runner.run, jobs))
    except OSError as error:
        usage_error(f"cannot use {error.filename}: {error.strerror}.")
    failures = [(job, status) for job, status in zip(jobs, statuses, strict=True) if status]
    if not failures:
        return 0
    job, status = failures[0]
    print(explain(job, status, len(failures), len(jobs)), file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
