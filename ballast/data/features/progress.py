"""How far the jobs of stage 2 are. They may run on other machines, so each tells that in a small file."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ballast.storage.files import write_lines

_Item = TypeVar("_Item")
_SECONDS = 2.0  # between two writes


def counted(share: Sequence[_Item], total: int, store: Path, job: int) -> Iterator[_Item]:
    """Yields a job's share of all `total` utterances, and notes in `store` how many of them are done."""
    path, written = store / "log" / f"progress.{job}", time.monotonic()
    path.parent.mkdir(exist_ok=True)
    for done, item in enumerate(share, start=1):
        yield item
        if done == len(share) or time.monotonic() - written > _SECONDS:
            write_lines(path, [f"{done} {total}"])
            written = time.monotonic()


def read_progress(store: Path) -> tuple[int, int]:
    """Returns how many utterances are done, and of how many. Both are 0 until a job has begun."""
    done = total = 0
    for path in store.glob("log/progress.*[0-9]"):
        with suppress(OSError, ValueError):  # a network file system may lose a file that is being replaced
            more, total = map(int, path.read_bytes().split())
            done += more
    return done, total
