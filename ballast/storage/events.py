"""What happened in a run, as data: the lines of events.jsonl and metrics.jsonl."""

import json
import math
import time
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from ballast.errors import printable
from ballast.storage.files import open_to_write
from ballast.storage.labels import Label

if TYPE_CHECKING:
    from typing_extensions import Unpack

Record = dict[str, Any]  # a line of either file

EVENTS_FILE = "events.jsonl"
METRICS_FILE = "metrics.jsonl"


class EventKind(Label):
    """The `kind` of a line of events.jsonl. docs/formats.md says when each is written."""

    PHASE = "phase"
    INIT = "init"
    BATCH = "batch"
    DISK = "disk"
    DEV = "dev"
    WARM_START_END = "warm_start_end"
    STOP = "stop"
    RESUME = "resume"
    FINAL = "final"
    SUMMARY = "summary"
    ADVICE = "advice"

    DROP = "drop"
    SKIP = "skip"
    QUARANTINE = "quarantine"
    PRECISION = "precision"
    MEMORY = "memory"
    ROLLBACK = "rollback"
    UNDO = "undo"
    RATE = "rate"
    NOT_LEARNING = "not_learning"
    GIVE_UP = "give_up"
    EXCLUDE_WORKER = "exclude_worker"
    REJECT_ROUND = "reject_round"
    RESTART = "restart"
    RETRY = "retry"
    DIED = "died"
    CHECKPOINT_DAMAGED = "checkpoint_damaged"
    SNAPSHOT_LOST = "snapshot_lost"


class Details(TypedDict, total=False):
    """The further fields that an event may have. docs/formats.md says which kind has which."""

    phase: str
    backend: str
    workers: int | list[int]
    period: int
    warm_share: float
    epoch: int
    loss: float
    error: float
    seconds: float
    not_loaded: list[str]
    unused: list[str]
    new_tokens: list[str]
    reproduced: bool
    utts: list[str]
    worker: int
    module: str | None
    cause: str
    to_step: int
    incident: str
    models: int
    left_out: list[int]
    best_step: int | None
    bytes_needed: int
    bytes_free: int
    bytes_exchanged: int
    counts: dict[str, int]


@dataclass(frozen=True)
class RunEvent:
    """Something that happened in a training run."""

    step: int
    kind: EventKind
    message: str
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, step: int, kind: EventKind, message: str, **details: "Unpack[Details]") -> "RunEvent":
        """Makes an event, leaving out the details that are None."""
        return cls(step, kind, message, {name: value for name, value in details.items() if value is not None})

    def with_remark(self, remark: str) -> "RunEvent":
        return replace(self, message=f"{self.message} ({remark})")

    def to_record(self) -> Record:
        return {"step": self.step, "kind": self.kind, "message": self.message, **self.details}


def write_event(exp: Path, event: RunEvent) -> None:
    """Appends an event to events.jsonl and train.log, and prints it."""
    append_record(exp / EVENTS_FILE, event.to_record())
    log_line(exp, describe_event(event.to_record()))


def log_line(exp: Path, line: str) -> None:
    """Appends a line to train.log, with the time, and prints it."""
    line = printable(line)
    with open_to_write(exp / "train.log", "a") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")
    print(line, flush=True)


def append_record(path: Path, record: Record) -> None:
    """Appends a record as a JSON line, with null for any field that is NaN or infinite."""
    # JSON has no NaN or infinity, and strict parsers reject Python's spelling of them.
    plain = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
    with open_to_write(path, "a") as file:
        file.write(json.dumps(plain, ensure_ascii=False) + "\n")


def read_records(path: Path) -> list[Record]:
    """Reads the complete lines of a JSON-lines file. A missing file has no records."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def drop_torn_line(path: Path) -> None:
    """Removes an incomplete last line from a file.

    A full disk or a power cut can leave half a line, which would corrupt the next one to be appended.
    """
    if path.exists():
        with path.open("r+b") as file:
            file.truncate(file.read().rfind(b"\n") + 1)


class RecordTail:
    """A reader that follows a JSON-lines file from its present end, as `tail -f` does."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0

    def read(self) -> list[Record]:
        """Returns the complete records that have been appended since the last call."""
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *lines, _incomplete = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        return [json.loads(line) for line in lines]


def describe_event(record: Record) -> str:
    """Returns the log line for a record of events.jsonl."""
    return f"step {record['step']}: {record['message']}"


def describe_metrics(record: Record) -> str:
    """Returns the log line for a record of metrics.jsonl."""
    speed = record["audio_seconds_per_second"]
    return (
        f"step {record['step']}: epoch {record['epoch']:.1f}, loss {format_loss(record)}, "
        f"lr {record['lr']:.2g}, {speed:{'.2g' if speed < 10 else '.0f'}}x real time, "
        f"{format_time_left(record)} left in this stage"
    )


def format_loss(record: Record) -> str:
    return "nan" if record["loss"] is None else f"{record['loss']:.3f}"


def format_time_left(record: Record) -> str:
    return str(timedelta(seconds=round(record["seconds_left"])))
