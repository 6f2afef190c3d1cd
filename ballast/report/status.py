"""`ballast status`: where an experiment stands, from its files and from Slurm. It needs no torch."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path

from ballast.config.files import load_config
from ballast.errors import InputError
from ballast.storage import events
from ballast.storage.events import EventKind, Record
from ballast.storage.files import read_info, read_lines, write_info
from ballast.storage.locking import Holder, is_locked, last_holder

_JOBS_FILE = "jobs.json"
_RECENT = 8
_Job = tuple[str, str, str]  # its stage, its id and its state
_ACTIVE = ("PENDING", "RUNNING", "CONFIGURING", "SUSPENDED", "REQUEUED")
_ENDED_BY_SLURM = {
    "OUT_OF_MEMORY": "raise --mem in cmd.sh",
    "TIMEOUT": "raise --time in cmd.sh",
    **dict.fromkeys(
        ("CANCELLED", "PREEMPTED", "DEADLINE", "NODE_FAIL", "BOOT_FAIL"), "the same command resumes it"
    ),
}


def record_jobs(exp: Path, ids_by_stage: Mapping[str, str]) -> None:
    """Stores the Slurm job id of each stage of a detached run.

    It raises InputError while jobs that were recorded earlier are in the queue. Given no ids, it makes only
    that check.
    """
    if active := [job for _, job, state in _jobs(exp) if state.startswith(_ACTIVE)]:
        raise InputError(f"{exp} has jobs in the queue; wait for them, or run: scancel {' '.join(active)}")
    if ids_by_stage:
        write_info(exp / _JOBS_FILE, "jobs", stages=ids_by_stage)


def describe_experiment(exp: Path, says_how_long_ago: bool = True) -> Iterator[tuple[str, str]]:
    """Yields the lines of `ballast status`, each with its heading."""
    happened, jobs = events.read_records(exp / events.EVENTS_FILE), _jobs(exp)
    holder = last_holder(exp)
    if not (happened or jobs or holder):
        raise InputError(f"{exp} holds no experiment; name a folder such as exp/ctc.")
    yield "State", _state(exp, happened, holder, jobs)
    if phases := [record for record in happened if record["kind"] == EventKind.PHASE]:
        yield "Phase", phases[-1]["message"]
    if metrics := events.read_records(exp / events.METRICS_FILE):
        line, epochs = metrics[-1], load_config(exp / "config.yaml").train.epochs
        ago = timedelta(seconds=round(max(0, time.time() - (exp / events.METRICS_FILE).stat().st_mtime)))
        progress = (
            f"epoch {line['epoch']:.1f} of {epochs} ({line['epoch'] / epochs:.0%}), step {line['step']}"
        )
        progress += f", loss {events.format_loss(line)}"
        yield "Progress", f"{progress}, as of {ago} ago" if says_how_long_ago else progress
        if line["seconds_left"] > 0 and not (exp / "final").exists():
            yield "Time left", f"{events.format_time_left(line)} of training in this stage"
    if checks := [record for record in happened if record["kind"] == EventKind.DEV]:
        yield "Dev", checks[-1]["message"]
    for stage, job, state in jobs:
        yield "Jobs", f"stage {stage}: job {job}, {state}; see {exp}/log/stage_{stage}.log"
    for record in [record for record in happened if record["kind"] != EventKind.DEV][-_RECENT:]:
        yield "Events", events.describe_event(record)
    for _, result in read_lines(exp / "RESULTS") if (exp / "RESULTS").exists() else ():
        yield "Results", result.strip()


def _state(exp: Path, happened: list[Record], holder: Holder | None, jobs: list[_Job]) -> str:
    if (exp / "final").exists():
        return f"trained; the model is {exp / 'final'}"
    if is_running := is_locked(exp):
        return "training"
    if any(state.startswith(_ACTIVE) for *_, state in jobs):
        return "waiting for its jobs"
    failed_job = _failed_job(exp, jobs)
    if failed_job and holder and holder.job not in [job for _, job, _ in jobs]:
        # Of the jobs and a run that was none of them, the later one counts.
        if holder.since < (exp / _JOBS_FILE).stat().st_mtime:
            return failed_job
        failed_job = None
    if holder and holder.died_of:
        return f"died: {holder.died_of}"
    if holder and not holder.has_left:
        return _fate_of(holder, has_locks=is_running is not None)
    last_kind = happened[-1]["kind"] if happened else None
    if last_kind == EventKind.GIVE_UP:
        return "gave up; the last event says why"
    if last_kind == EventKind.STOP:
        return "not running, since a signal stopped it; the same command resumes it"
    if last_kind == EventKind.DIED and not holder:
        return f"died: {happened[-1]['message']}"
    return failed_job or "not running; the same command resumes it"


def _failed_job(exp: Path, jobs: list[_Job]) -> str | None:
    """Describes the first job that failed. Those after it were cancelled because of that."""
    for stage, job, state in jobs:
        if state.startswith(("FAILED", *_ENDED_BY_SLURM)):
            advice = _ENDED_BY_SLURM.get(state.split()[0], f"see {exp}/log/stage_{stage}.log")
            return f"died: job {job}, of stage {stage}, ended as {state}; {advice}"
    return None


def _fate_of(holder: Holder, has_locks: bool) -> str:
    """Says what became of a run that never let go of the lock, and does not seem to hold it."""
    state = _slurm_states([holder.job]).get(holder.job, "") if holder.job else ""
    if state.startswith("RUNNING") and holder.host != socket.gethostname():
        return "training"  # some file systems show a lock only on the node that holds it
    if state.startswith(("PENDING", "REQUEUED")):
        return f"waiting for job {holder.job}, which Slurm has queued again"
    if state.startswith(tuple(_ENDED_BY_SLURM)):
        return f"died: Slurm ended job {holder.job} as {state}; {_ENDED_BY_SLURM[state.split()[0]]}"
    who = f"process {holder.pid} on {holder.host}" + (f", in job {holder.job}," if holder.job else "")
    if not has_locks:
        return f"{who} is training or was killed; this file system has no locks to tell which"
    return (
        f"died: {who} was killed and left no trace, as by kill -9, a lack of memory or a machine that "
        "went down; the same command resumes it"
    )


def _jobs(exp: Path) -> list[_Job]:
    """Returns the stage, id and Slurm state of each job of the last detached run."""
    if not (exp / _JOBS_FILE).exists():
        return []
    stages = read_info(exp / _JOBS_FILE, "jobs", "delete it")["stages"]
    states = _slurm_states(list(stages.values()))
    return [(stage, job, states.get(job, "not in Slurm's list")) for stage, job in stages.items()]


def _slurm_states(jobs: list[str]) -> dict[str, str]:
    """Returns the state of each job that Slurm knows of. The queue forgets one soon after its end."""
    states = _ask_slurm("squeue", "--states=all", "--format=%i|%T (%r)", jobs=jobs)
    if forgotten := [job for job in jobs if job not in states]:
        past = _ask_slurm("sacct", "--allocations", "--parsable2", "--format=JobID,State", jobs=forgotten)
        # The accounts can go on listing a job that the controller has lost.
        states |= {job: state for job, state in past.items() if not state.startswith(_ACTIVE)}
    return states


def _ask_slurm(program: str, *options: str, jobs: list[str]) -> dict[str, str]:
    if not shutil.which(program):
        return {}
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SACCT_"))}
    command = [program, "--noheader", *options, "--jobs", ",".join(jobs)]
    rows = subprocess.run(command, env=plain, capture_output=True, text=True).stdout.splitlines()
    return {job: state.removesuffix(" (None)") for job, _, state in (row.partition("|") for row in rows)}
