"""What happened in a run, as data: the lines of events.jsonl and metrics.jsonl."""

import json
import math
from datetime import timedelta
from pathlib import Path
from typing import Any

Record = dict[str, Any]

EVENTS_FILE = "events.jsonl"
METRICS_FILE = "metrics.jsonl"


def event(step: int, kind: str, message: str, **details: Any) -> Record:
    return {"step": step, "kind": kind, "message": message, **details}


def append_record(path: Path, record: Record) -> None:
    # JSON has no NaN or infinity, and strict parsers reject Python's spelling of them.
    plain = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(plain, ensure_ascii=False) + "\n")


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def drop_torn_line(path: Path) -> None:
    """A full disk or a power cut can leave half a line, which would swallow the next one."""
    if path.exists():
        with path.open("r+b") as file:
            file.truncate(file.read().rfind(b"\n") + 1)


class RecordTail:
    """Returns the records that have been appended to a file since the last look."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0

    def read(self) -> list[Record]:
        if not self._path.exists():
            return []
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *lines, _incomplete = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        return [json.loads(line) for line in lines]


def describe_event(record: Record) -> str:
    return f"step {record['step']}: {record['message']}"


def describe_metrics(record: Record) -> str:
    return (
        f"step {record['step']}: epoch {record['epoch']:.1f}, loss {format_loss(record)}, "
        f"lr {record['lr']:.2g}, {record['audio_seconds_per_second']:.0f}x real time, "
        f"{format_time_left(record)} left in this stage"
    )


def format_loss(record: Record) -> str:
    return "nan" if record["loss"] is None else f"{record['loss']:.3f}"


def format_time_left(record: Record) -> str:
    return str(timedelta(seconds=round(record["seconds_left"])))
