"""Writes what happens to events.jsonl, metrics.jsonl, train.log, TensorBoard and standard output."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from ballast.storage import events
from ballast.storage.events import EventKind, RunEvent
from ballast.storage.files import writing
from ballast.train.state.run_state import Progress
from ballast.train.worker import WorkReport

_BOARD = "tensorboard"


class Reporter:
    """The leading worker's logs. Each line is appended and its file closed, so a kill loses nothing."""

    def __init__(self, exp: Path, progress: Progress, stage_end_epochs: float) -> None:
        from torch.utils.tensorboard import SummaryWriter  # slow to import, and only the leader needs it

        self._exp, self._progress = exp, progress
        self._stage_end_epochs = stage_end_epochs
        # purge_step hides the points that a killed run wrote after its last checkpoint.
        with writing(exp / _BOARD):
            self._board = SummaryWriter(str(exp / _BOARD), purge_step=progress.step + 1, flush_secs=10)
        self._start_time = self._line_time = time.monotonic()
        self._epochs_done = 0.0  # by this process, those that were rolled back included
        self._reports: list[WorkReport] = []

    def event(self, event: RunEvent) -> None:
        events.write_event(self._exp, event)
        if event.kind is EventKind.DEV:
            for name in ("loss", "error"):
                self._plot(f"dev/{name}", event.details[name], event.step)

    def add_round(self, reports: Sequence[WorkReport], epochs: float) -> None:
        self._reports += reports
        self._epochs_done += epochs

    def metrics(self) -> None:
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
            "step": self._progress.step,
            "epoch": self._progress.epochs_seen,
            **curves,
            "stage_end_epoch": self._stage_end_epochs,
            "seconds_left": max(0.0, self._stage_end_epochs - self._progress.epochs_seen) * seconds_per_epoch,
        }
        events.append_record(self._exp / events.METRICS_FILE, record)
        events.log_line(self._exp, events.describe_metrics(record))
        for name, value in curves.items():
            self._plot(f"train/{name}", value, self._progress.step)

    def close(self) -> None:
        with writing(self._exp / _BOARD):
            self._board.close()

    def _plot(self, name: str, value: float, step: int) -> None:
        with writing(self._exp / _BOARD):  # its thread's errors arrive with the next call
            self._board.add_scalar(name, value, step)
