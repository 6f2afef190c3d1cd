"""`ballast status`: where an experiment stands, from its files and from Slurm. It needs no torch."""

import os
import shutil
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
from ballast.storage.locking import is_locked

_JOBS_FILE = "jobs.json"
_RECENT = 8
_ACTIVE = ("PENDING", "RUNNING", "CONFIGURING", "SUSPENDED", "REQUEUED")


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
    if not (happened or jobs):
        raise InputError(f"{exp} holds no experiment; name a folder such as exp/ctc.")
    is_running = is_locked(exp)
    yield "State", _state(exp, happened, is_running, any(state.startswith(_ACTIVE) for *_, state in jobs))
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


def _state(exp: Path, happened: list[Record], is_running: bool, is_queued: bool) -> str:
    if (exp / "final").exists():
        return f"trained; the model is {exp / 'final'}"
    if is_running:
        return "training"
    if is_queued:
        return "waiting for its jobs"
    if happened and happened[-1]["kind"] == EventKind.GIVE_UP:
        return "gave up; the last event says why"
    return "not running; the same command resumes it"


def _jobs(exp: Path) -> list[tuple[str, str, str]]:
    """Returns the stage, id and Slurm state of each job of the last detached run."""
    if not (exp / _JOBS_FILE).exists():
        return []
    stages, states = read_info(exp / _JOBS_FILE, "jobs", "delete it")["stages"], {}
    if shutil.which("squeue"):
        command = [
            "squeue",
            "--noheader",
            "--states=all",
            "--format=%i %T (%r)",
            "--jobs",
            ",".join(stages.values()),
        ]
        plain = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        rows = subprocess.run(command, env=plain, capture_output=True, text=True).stdout.splitlines()
        states = {
            job: state.removesuffix(" (None)") for job, _, state in (row.partition(" ") for row in rows)
        }
    return [(stage, job, states.get(job, "not in Slurm's list")) for stage, job in stages.items()]
