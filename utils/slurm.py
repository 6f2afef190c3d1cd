#!/usr/bin/env python3
"""Runs a command, or numbered copies of it, as Slurm jobs, and waits for them. It is called as run.py is.

usage: slurm.py [options] [JOB=1:N] LOG COMMAND...

  --gpu N             GPUs in all. A cluster that has none gives a core for each
  --gpus-per-node N   the most on one node; more than that spans nodes
  --nodes N           spread over this many nodes, but no more than there are GPUs
  --mem SIZE          memory per node, as in 8G
  --num-threads N     cores per node
  --time LIMIT        as sbatch takes it: minutes, HH:MM:SS or D-HH
  --max-jobs-run N    how many of the numbered jobs run at once
  --warning SECONDS   how long before its time limit training saves, to be queued again (default: 120)
  --config FILE       the partition, the account and other flags of the site (default: conf/slurm.conf)
  --detach true       print the job's id and return at once
  --after ID          start only once that job has succeeded

On several nodes, COMMAND runs once on each, with BALLAST_NODE=RANK/COUNT@HOST:PORT in its environment.
Ctrl-C cancels the jobs. The exit status is that of the first job that failed.
"""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from run import STOP_SIGNALS, STOPPED, Job, explain, parse, run_all, usage_error
from slurm_job import IN_DETACHED_JOB, NodeRunner, status_path
from slurm_request import Request

ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY", "PREEMPTED"}
ENDED |= {"NODE_FAIL", "BOOT_FAIL", "REVOKED"}
ADVICE = {"TIMEOUT": "; raise --time in cmd.sh", "OUT_OF_MEMORY": "; raise --mem in cmd.sh"}
CLIENT_VARIABLES = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"}
TICK, LONGEST_PAUSE, QUIET_WAIT = 0.2, 15.0, 30.0  # seconds
OUTAGE, CANCELLING, FILE_LAG = 3600.0, 300.0, 60.0  # how long each may last
# This script cancels the job if slurm.py is killed, since SIGKILL leaves slurm.py no time to do so.
# It runs outside our process group, and acts when its input ends before a second line has come.
# Slurm turns SIGKILL into SIGTERM and half a minute's grace, but delivers SIGUSR2, which is as deadly.
UNDERTAKER = """
read -r id || exit
read -r over && exit
scancel --state=PENDING "$id"; scancel --state=RUNNING --full --signal=USR2 "$id"; scancel "$id"
"""


@dataclass(frozen=True)
class Task:
    """A job, or one task of a job array, as squeue reports it."""

    state: str
    reason: str
    nodes: str


def submit(jobs: list[Job], request: Request, folder: Path) -> str:
    """Submits the jobs with sbatch, as an array if there are several, and returns Slurm's job id."""
    commands = [[str(job.log), job.script] for job in jobs]
    plan = {"jobs": commands, "folder": str(folder), "nodes": request.nodes, "detached": request.detaches}
    runner = shlex.join([sys.executable, str(Path(__file__).resolve().with_name("slurm_job.py"))])
    script = f"#!/bin/sh\nexec {runner} <<'PLAN'\n{json.dumps(plan)}\nPLAN\n"
    output = str(folder).replace("%", "%%") + ("/%A.%a.out" if len(jobs) > 1 else "/%j.0.out")
    flags = ["--parsable", f"--job-name={jobs[0].log.stem}", f"--output={output}", "--open-mode=append"]
    # The SLURM_ variables of a job that we may be running in would pass for requests of the new one.
    ours = {k: v for k, v in os.environ.items() if k in CLIENT_VARIABLES or not k.startswith("SLURM_")}
    ours.pop("BALLAST_RECIPE_PROCESS", None)
    command = request.sbatch(len(jobs)) + flags
    done = subprocess.run(
        command, input=script, env=ours, capture_output=True, text=True, start_new_session=True
    )
    if done.returncode:
        usage_error(
            f"Slurm refused the job ({' '.join(done.stderr.split())}); correct cmd.sh or {request.file}."
        )
    return done.stdout.split()[-1].split(";")[0]


class Submission:
    """A submitted Slurm job, which is cancelled if this process is stopped or killed."""

    def __init__(self, jobs: list[Job], request: Request, folder: Path) -> None:
        self._cancelled_at: float | None = None
        self._wants_to_stop = False
        self.tasks: dict[int, Task] = {}
        for number in STOP_SIGNALS:
            signal.signal(number, self._note_signal)
        self._undertaker = subprocess.Popen(
            ["sh", "-c", UNDERTAKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self.id = submit(jobs, request, folder)
        assert self._undertaker.stdin
        self._undertaker.stdin.write(f"{self.id}\n".encode())

    @property
    def was_cancelled(self) -> bool:
        return self._cancelled_at is not None

    def wait(self) -> None:
        """Polls Slurm until every task has ended. After a stop signal, it cancels the job first."""
        started = answered = time.monotonic()
        next_look, told = started, ""
        while True:
            now = time.monotonic()
            if recipe_is_gone() or now > (self._cancelled_at or now) + CANCELLING:
                sys.exit(STOPPED)
            if self._wants_to_stop and not self.was_cancelled:
                subprocess.run(["scancel", self.id], capture_output=True, start_new_session=True)
                self._cancelled_at = started = next_look = now
            if now >= next_look:
                if (active := self._look()) == []:
                    self._undertaker.communicate(b"over\n")
                    return
                if active is not None:
                    answered, reason = now, active[0].reason
                    is_waiting = (
                        all(task.state == "PENDING" for task in active) and now - started > QUIET_WAIT
                    )
                    if is_waiting and reason != told:
                        print(f"slurm.py: job {self.id} waits in the queue ({(told := reason)})", flush=True)
                elif now - answered > OUTAGE:
                    sys.exit(
                        f"slurm.py: Slurm has not answered for an hour; see what became of job {self.id}."
                    )
                next_look = now + min(LONGEST_PAUSE, (now - started) / 20)  # the controller serves many users
            time.sleep(TICK)

    def _look(self) -> list[Task] | None:
        """Returns the tasks that have not ended, or None if Slurm does not answer."""
        command = [
            "squeue",
            "--noheader",
            "--array",
            "--states=all",
            "--format=%K|%T|%r|%N",
            "--jobs",
            self.id,
        ]
        plain = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        done = subprocess.run(command, env=plain, capture_output=True, text=True, start_new_session=True)
        if done.returncode and "Invalid job id" not in done.stderr:  # which it says of a job that it forgot
            return None
        rows = [line.split("|") for line in done.stdout.splitlines() if "|" in line]
        self.tasks |= {int(row[0]) if row[0].isdecimal() else 0: Task(*row[1:]) for row in rows}
        return [Task(*row[1:]) for row in rows if row[1] not in ENDED]

    def _note_signal(self, *_: object) -> None:
        self._wants_to_stop = True


def recipe_is_gone() -> bool:
    """Returns whether the recipe that started this process ran on this host, and has ended."""
    host, _, pid = os.environ.get("BALLAST_RECIPE_PROCESS", "").rpartition(":")
    try:
        if host == socket.gethostname():
            os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    return False


def exit_status(task: Task | None, path: Path, deadline: float) -> int:
    """Returns a task's exit status, or 1 if it left none.

    Slurm forgets a job soon after its end, so the job also leaves its status in the file `path`.
    """
    if task and task.state == "COMPLETED":
        return 0
    # On a network file system that file can be late.
    while not path.exists() and (task is None or task.state not in ENDED) and time.monotonic() < deadline:
        time.sleep(TICK)
    return int(path.read_text()) if path.exists() else 1


def report(jobs: list[Job], submission: Submission, folder: Path) -> int:
    """Explains the first task that failed, if any did, and returns slurm.py's exit status."""
    deadline = time.monotonic() + FILE_LAG * (not submission.was_cancelled)
    paths = [status_path(folder, submission.id, index) for index in range(len(jobs))]
    statuses = [exit_status(submission.tasks.get(i), path, deadline) for i, path in enumerate(paths)]
    for path in paths:
        path.unlink(missing_ok=True)
    failed = [index for index, status in enumerate(statuses) if status]
    if submission.was_cancelled:
        print(f"slurm.py: cancelled job {submission.id}; run the same command to resume.", file=sys.stderr)
        return STOPPED
    if not failed:
        return 0
    index, task = failed[0], submission.tasks.get(failed[0])
    name = f"task {jobs[index].number} ({submission.id}_{index})" if len(jobs) > 1 else f"job {submission.id}"
    if task and task.state in ENDED:
        reason = f" ({task.reason})" if task.reason != "None" else ""
        if task.nodes:
            reason += f" on {task.nodes}"
        print(f"slurm.py: {name} ended as {task.state}{reason}{ADVICE.get(task.state, '')}", file=sys.stderr)
    of_slurm = paths[index].with_suffix(".out")
    for line in of_slurm.read_text(errors="replace").splitlines()[-5:] if of_slurm.exists() else ():
        print(f"  {line}", file=sys.stderr)
    print(explain(jobs[index], statuses[index], len(failed), len(jobs)), file=sys.stderr)
    return statuses[index]


def main() -> int:
    jobs, options = parse(sys.argv[1:], __doc__)
    request = Request(options)
    if os.environ.get(IN_DETACHED_JOB):  # that job already has the resources that its stage needs
        cores = int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
        return run_all(jobs, min(cores, int(options.get("max_jobs_run", cores))), NodeRunner(request.nodes))
    folder = jobs[0].log.absolute().parent / "slurm"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if request.detaches:
            print(submit(jobs, request, folder))
            return 0
        for job in jobs:
            job.log.unlink(missing_ok=True)  # or a job that never starts would be explained by an older log
        submission = Submission(jobs, request, folder)
        submission.wait()
    except OSError as error:
        usage_error(
            f"cannot use {error.filename or folder}: {error.strerror}; "
            "cmd.sh can name run.py, which needs no Slurm."
        )
    return report(jobs, submission, folder)


if __name__ == "__main__":
    sys.exit(main())
