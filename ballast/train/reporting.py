"""Writes what happens to events.jsonl, metrics.jsonl, train.log, TensorBoard and standard output."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from ballast.storage import events
from ballast.storage.events import Record
from ballast.train.state.checkpoints import RunState
from ballast.train.worker import WorkReport


class Reporter:
    """For the leading worker only. Files are appended to and closed line by line, so a kill loses nothing."""

    def __init__(self, exp: Path, state: RunState, stage_end_epochs: float) -> None:
        self._exp = exp
        self._stage_end_epochs = stage_end_epochs
        # purge_step hides the points that a killed run wrote after its last checkpoint.
        self._board = SummaryWriter(str(exp / "tensorboard"), purge_step=state.step + 1, flush_secs=10)
        self._start_time = self._line_time = time.monotonic()
        self._epochs_done = 0.0  # by this process, those that were rolled back included
        self._reports: list[WorkReport] = []

    def event(self, record: Record) -> None:
        write_event(self._exp, record)
        if record["kind"] == "dev":
            for name in ("loss", "error"):
                self._board.add_scalar(f"dev/{name}", record[name], record["step"])

    def add_round(self, reports: Sequence[WorkReport], epochs: float) -> None:
        self._reports += reports
        self._epochs_done += epochs

    def metrics(self, state: RunState) -> None:
        """Writes a line for the rounds since the last one."""
        reports, self._reports = self._reports, []
        if not reports:
            return
        now = time.monotonic()
        sound = [report for report in reports if not report.left_out]
        tokens, updates = sum(report.tokens for report in sound), sum(report.updates for report in sound)
        curves = {
            "loss": sum(report.loss for report in sound) / tokens if tokens else math.nan,
            "lr": next((report.lr for report in reversed(reports) if report.updates or report.skips), 0.0),
            "grad_norm": sum(report.grad_norms for report in sound) / updates if updates else math.nan,
            "audio_seconds_per_second": sum(r.audio_seconds for r in reports) / (now - self._line_time),
        }
        self._line_time = now
        seconds_per_epoch = (now - self._start_time) / self._epochs_done
        record = {
            "step": state.step,
            "epoch": state.epochs_seen,
            **curves,
            "stage_end_epoch": self._stage_end_epochs,
            "seconds_left": max(0.0, self._stage_end_epochs - state.epochs_seen) * seconds_per_epoch,
        }
        events.append_record(self._exp / events.METRICS_FILE, record)
        _log(self._exp, events.describe_metrics(record))
        for name, value in curves.items():
            self._board.add_scalar(f"train/{name}", value, state.step)

    def close(self) -> None:
        self._board.close()


def write_event(exp: Path, record: Record) -> None:
    events.append_record(exp / events.EVENTS_FILE, record)
    _log(exp, events.describe_event(record))


def _log(exp: Path, line: str) -> None:
    with (exp / "train.log").open("a", encoding="utf-8") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")
    print(line, flush=True)
