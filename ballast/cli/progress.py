"""Shows the progress of feature extraction or training: a bar on a terminal, plain lines anywhere else.

It reads the files that the jobs write, not their output, so it works wherever `$cmd` runs them.
"""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from ballast.data.features.progress import read_progress
from ballast.errors import InputError, Stopped, printable
from ballast.storage import events
from ballast.system.signals import STOP_SIGNALS

_POLL_SECONDS = 0.2


def run_with_progress(display: "TrainingDisplay | FeatureDisplay", command: Sequence[str]) -> int:
    """Runs `command` while updating `display`, and returns its exit status."""
    if not command:
        raise InputError("there is no command to watch; give one after the folder.")
    # The command's complaints wait until the bar is gone and the events that led to them are shown.
    with tempfile.TemporaryFile() as complaints:
        job = subprocess.Popen(command, stderr=complaints)
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: job.terminate())
        while job.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                job.wait(_POLL_SECONDS)
            display.update()
        display.close()
        complaints.seek(0)
        sys.stderr.buffer.write(complaints.read())
    if -job.returncode in STOP_SIGNALS:
        return Stopped.exit_status
    return job.returncode if job.returncode >= 0 else 128 - job.returncode


class FeatureDisplay:
    """Shows how many utterances have their features in `store`. A log gets a line every `seconds`."""

    def __init__(self, store: Path, seconds: float) -> None:
        self._store, self._seconds, self._shown = store, seconds, time.monotonic()
        self._bar: tqdm[NoReturn] = tqdm(
            desc="features", unit=" utterances", file=sys.stdout, disable=not sys.stdout.isatty(), leave=False
        )

    def update(self) -> None:
        done, total = read_progress(self._store)
        if not self._bar.disable:
            self._bar.total = total or None
            self._bar.update(done - self._bar.n)
        elif total and time.monotonic() - self._shown >= self._seconds:
            print(f"{self._store}: {done} of {total} utterances", flush=True)
            self._shown = time.monotonic()

    def close(self) -> None:
        self._bar.close()


class TrainingDisplay:
    """Prints the events and metrics that a run appends to its files."""

    def __init__(self, exp: Path) -> None:
        self._events = events.RecordTail(exp / events.EVENTS_FILE)
        self._metrics = events.RecordTail(exp / events.METRICS_FILE)
        self._bar: tqdm[NoReturn] | None = None

    def update(self) -> None:
        # The sort is stable, so a step's metrics come before its events, as they were written.
        for record in sorted(self._metrics.read() + self._events.read(), key=lambda record: record["step"]):
            if record.get("kind") == events.EventKind.DIED:
                continue  # the command's complaint, which follows, says the same and more
            if "kind" in record:
                tqdm.write(printable(events.describe_event(record)))
            elif sys.stdout.isatty():
                self._draw(record)
            else:
                print(events.describe_metrics(record))
        sys.stdout.flush()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _draw(self, record: events.Record) -> None:
        if self._bar is None:
            layout = "epoch {n:.1f}/{total:.4g} |{bar}| {desc}"
            self._bar = tqdm(total=1, file=sys.stdout, bar_format=layout, dynamic_ncols=True, leave=False)
        self._bar.total = record["stage_end_epoch"]
        self._bar.n = min(record["epoch"], self._bar.total)
        self._bar.set_description_str(
            f"loss {events.format_loss(record)}, {events.format_time_left(record)} left"
        )
