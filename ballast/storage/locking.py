"""The lock that keeps a second run out of an experiment. The system drops it however its process ends."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ballast.errors import InputError

_LOCK_FILE = ".lock"
_TRIES = 10  # `is_locked` holds the lock for an instant


@contextmanager
def lock_experiment(exp: Path) -> Iterator[None]:
    """Holds the experiment's lock within the block, or raises `InputError` if another run has it."""
    exp.mkdir(parents=True, exist_ok=True)
    with (exp / _LOCK_FILE).open("w") as file:
        for _ in range(_TRIES):
            if _take(file, fcntl.LOCK_EX):
                break
            time.sleep(0.05)
        else:
            raise InputError(f"another run is training in {exp}; wait for it, or use another --exp.")
        yield


def is_locked(exp: Path) -> bool:
    """Returns whether a run holds the experiment's lock."""
    if not (exp / _LOCK_FILE).exists():
        return False
    with (exp / _LOCK_FILE).open() as file:
        return not _take(file, fcntl.LOCK_SH)


def _take(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some cluster file systems are mounted without locks
    return True
