"""The lock that keeps a second run out of an experiment. The system drops it however its process ends.

Its file says who held it last, and whether they let go of it themselves.
"""

import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO

from ballast.errors import InputError

_LOCK_FILE = ".lock"
_TRIES = 10  # `is_locked` holds the lock for an instant
_FILE_SIZE = 4096  # always, so that a later note needs no new space on a disk that has filled up
_LONGEST_CAUSE = 3000  # bytes

_of_parent: set[Path] = set()


@dataclass(frozen=True)
class Holder:
    """The process that took an experiment's lock last."""

    host: str
    pid: int
    job: str | None  # in Slurm
    since: float  # as `time.time` counts
    has_left: bool = False  # in good order, which a process that is killed cannot
    died_of: str | None = None


class Lock:
    """An experiment's lock, while this process holds it."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._holder = Holder(socket.gethostname(), os.getpid(), os.environ.get("SLURM_JOB_ID"), time.time())
        self._write()

    def note_death(self, cause: str) -> None:
        """Leaves the cause of the run's failure in the lock's file."""
        short = cause.encode(errors="replace")[:_LONGEST_CAUSE].decode(errors="ignore")
        self._holder = replace(self._holder, died_of=short)
        self._write()

    def leave(self) -> None:
        self._holder = replace(self._holder, has_left=True)
        self._write()

    def _write(self) -> None:
        if self._file:
            text = json.dumps(asdict(self._holder), ensure_ascii=False).encode()
            with suppress(OSError):  # the lock holds without it
                self._file.truncate(os.pwrite(self._file.fileno(), text.ljust(_FILE_SIZE), 0))


@contextmanager
def lock_experiment(exp: Path) -> Iterator[Lock]:
    """Holds the experiment's lock within the block, or raises `InputError` if another run has it."""
    if exp in _of_parent:
        yield Lock(None)
        return
    exp.mkdir(parents=True, exist_ok=True)
    (exp / _LOCK_FILE).touch()
    with (exp / _LOCK_FILE).open("r+b") as file:
        for _ in range(_TRIES):
            if _take(file, fcntl.LOCK_EX) is not False:
                break
            time.sleep(0.05)
        else:
            raise InputError(f"another run is training in {exp}; wait for it, or use another --exp.")
        lock = Lock(file)
        try:
            yield lock
        finally:
            lock.leave()


def use_parents_lock(exp: Path) -> None:
    """Lets a process into the experiment whose lock it has inherited through a fork."""
    _of_parent.add(exp)


def is_locked(exp: Path) -> bool | None:
    """Returns whether a run holds the experiment's lock, or None if the file system has no locks."""
    if not (exp / _LOCK_FILE).exists():
        return False
    with (exp / _LOCK_FILE).open("rb") as file:
        was_free = _take(file, fcntl.LOCK_SH)
    return None if was_free is None else not was_free


def last_holder(exp: Path) -> Holder | None:
    """Returns who took the lock last, or None if its file does not say, as that of an earlier release."""
    with suppress(OSError, ValueError, TypeError):
        return Holder(**json.loads((exp / _LOCK_FILE).read_bytes()))
    return None


def _take(file: IO[bytes], kind: int) -> bool | None:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None  # some cluster file systems are mounted without locks
    return True
