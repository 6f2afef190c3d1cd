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
CLUSTER_OPTIONS = {"gpu", "mem", "num_threads", "time", "nodes", "gpus_per_node", "config", "warning"}
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
PROGRAM = Path(sys.argv[0]).name
BAD_INPUT, GAVE_UP, STOPPED = 2, 3, 75
TAIL_LINES = 15


@dataclass(frozen=True)
class Job:
    """One copy of the command: its log file, its shell script and its number."""

    log: Path
    script: str
    number: int


def usage_error(message: str) -> NoReturn:
    print(f"{PROGRAM}: {message}", file=sys.stderr)
    sys.exit(BAD_INPUT)


def parse(args: list[str], usage: str) -> tuple[list[Job], dict[str, str]]:
    """Parses the command line into the jobs, and the options with underscores in their names."""
    name, numbers, options = "", range(1), {}
    while args:
        if args[0] in ("-h", "--help"):
            print(usage)
            sys.exit(0)
        elif array := re.fullmatch(r"([A-Za-z_]\w*)=(\d+)(?::(\d+))?", args[0]):
            name, numbers = array[1], range(int(array[2]), int(array[3] or array[2]) + 1)
            if not numbers:
                usage_error(f"{args[0]} holds no job; write it as {name}=1:N.")
            args = args[1:]
        elif re.fullmatch(r"[A-Za-z_]\w*=[^/]*:[^/]*", args[0]):
            usage_error(f"{args[0]} is not a range of jobs; write it as JOB=1:N.")
        elif args[0].startswith("--"):
            option, equals, value = args[0][2:].partition("=")
            options[option.replace("-", "_")] = value if equals else "".join(args[1:2])
            args = args[1:] if equals else args[2:]
        elif args[0].startswith("-"):
            usage_error(f"unknown option {args[0]}; see {PROGRAM} --help.")
        else:
            break
    if len(args) < 2:
        usage_error(f"give a log file and a command, as in: {PROGRAM} [JOB=1:N] LOG COMMAND...")
    if not re.fullmatch(r"0*[1-9][0-9]*", options.get("max_jobs_run", "1")):
        usage_error("--max-jobs-run takes a whole number of 1 or more.")
    if len(numbers) > 1 and name not in args[0]:
        usage_error(f"the jobs would share the log {args[0]}; put {name} in its name.")
    jobs = []
    for number in numbers:
        log, *words = (arg.replace(name, str(number)) if name else arg for arg in args)
        script = " ".join(word if word in OPERATORS else shlex.quote(word) for word in words)
        jobs.append(Job(Path(log), script, number))
    return jobs, options


class Runner:
    """Runs jobs as child processes, with their output in their logs, and passes a stop on to them."""

    def __init__(self, keep_log: bool = False) -> None:
        self._log_mode = "ab" if keep_log else "wb"
        self._running: list[subprocess.Popen[bytes]] = []
        self.is_stopping, self.stop_signal = False, signal.SIGTERM

    def stop(self, *_: object) -> None:
        """Signals the running jobs to stop, and lets no more start. It serves as a signal handler."""
        self.is_stopping = True
        for process in self._running:
            process.send_signal(self.stop_signal)

    def command(self, job: Job) -> list[str]:
        return ["bash", "-o", "pipefail", "-c", job.script]

    def status(self, code: int) -> int:
        """Turns a process's return code into the job's exit status."""
        # A job that finishes despite the signal must still stop the script that called us.
        if (self.is_stopping and code <= 0) or -code in STOP_SIGNALS:
            return STOPPED
        return code if code >= 0 else 128 - code

    def run(self, job: Job) -> int:
        """Runs a job to its end, and returns its exit status."""
        if self.is_stopping:
            return STOPPED
        try:
            return self._run_with_log(job)
        except OSError as error:
            error.filename = error.filename or str(job.log)  # a write to a full disk names no file
            raise

    def _run_with_log(self, job: Job) -> int:
        job.log.parent.mkdir(parents=True, exist_ok=True)
        started = time.monotonic()
        with job.log.open(self._log_mode, buffering=0) as log:
            script = job.script.replace("\n", "\n# ")
            log.write(os.fsencode(f"# {script}\n# Started {time.ctime()} on {socket.gethostname()}\n"))
            process = subprocess.Popen(self.command(job), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            self._running.append(process)
            if self.is_stopping:
                process.send_signal(self.stop_signal)
            status = self.status(process.wait())
            log.write(f"# Ended with status {status} after {time.monotonic() - started:.0f} s\n".encode())
        return status


def explain(job: Job, status: int, failed: int, total: int) -> str:
    """Returns the message for a failed job: Ballast's own error line, or else the end of the log."""
    lines = job.log.read_text(errors="replace").splitlines() if job.log.exists() else []
    output = [line for line in lines if not line.startswith("# ")]
    own = [line for line in output if not line.startswith("srun: ")]
    if status in (BAD_INPUT, GAVE_UP, STOPPED) and own and own[-1].startswith("ballast: "):
        return own[-1]  # Ballast's own message gives the cause and the fix
    if status == STOPPED:
        return "\n  ".join([f"{PROGRAM}: stopped by a signal.", *output[-TAIL_LINES:]])
    what = f"{failed} of {total} jobs failed, the first" if total > 1 else "the job failed"
    return "\n  ".join(
        [f"{PROGRAM}: {what} with status {status}; its log is {job.log}", *output[-TAIL_LINES:]]
    )


def run_all(jobs: list[Job], at_once: int, runner: Runner) -> int:
    """Runs the jobs, `at_once` at a time. Explains the first that failed and returns its status, or 0."""
    for number in STOP_SIGNALS:
        signal.signal(number, runner.stop)
    try:
        with ThreadPoolExecutor(at_once) as pool:
            statuses = list(pool.map(runner.run, jobs))
    except OSError as error:
        usage_error(f"cannot use {error.filename}: {error.strerror}.")
    failures = [(job, status) for job, status in zip(jobs, statuses, strict=True) if status]
    if not failures:
        return 0
    job, status = failures[0]
    print(explain(job, status, len(failures), len(jobs)), file=sys.stderr)
    return status


def main() -> int:
    jobs, options = parse(sys.argv[1:], __doc__)
    for name in options.keys() - CLUSTER_OPTIONS - {"max_jobs_run"}:
        usage_error(f"unknown option --{name.replace('_', '-')}; see {PROGRAM} --help.")
    return run_all(jobs, int(options.get("max_jobs_run", len(jobs))), Runner())


if __name__ == "__main__":
    sys.exit(main())
