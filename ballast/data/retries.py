"""Reads again what is away for a moment, as files on a network file system can be, and notes that it did."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ballast.data.corpus.audio import forget_last_command
from ballast.data.corpus.bad_audio import AudioAway
from ballast.errors import OUT_OF_SPACE, InputError, warn

Result = TypeVar("Result")
PATIENCE_SECONDS = 30.0  # well within the default of parallel.deadline_seconds
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2.0


@dataclass(frozen=True)
class Retry:
    """A read that failed at first, and succeeded after a wait."""

    source: str  # an archive, an audio file or a command
    seconds: float
    cause: str

    def __str__(self) -> str:
        return f"{self.source} could not be read for {self.seconds:.1f} s ({self.cause}); waited, and went on"


class StillAway(InputError):
    """An error for a file that did not come back in time."""


_retries: deque[Retry] = deque(maxlen=1000)  # only the trainer takes them


def read_patiently(
    read: Callable[[], Result], source: object, fix: str, seconds: float | None = None
) -> Result:
    """Returns `read()`, trying again for `seconds` (default: `PATIENCE_SECONDS`) while `source` is away.

    It then raises `StillAway`, whose message ends with the advice `fix`.
    """
    start, pause, cause = time.monotonic(), _FIRST_PAUSE_SECONDS, None
    while True:
        try:
            result = read()
            break
        except (OSError, AudioAway) as error:
            if getattr(error, "errno", None) in OUT_OF_SPACE:
                raise
            cause = getattr(error, "strerror", None) or str(error)
        if (waited := time.monotonic() - start) >= (PATIENCE_SECONDS if seconds is None else seconds):
            raise StillAway(f"{source} could not be read for {waited:.0f} s ({cause}); {fix}.")
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        forget_last_command()
    if cause:
        _retries.append(retry := Retry(str(source), time.monotonic() - start, cause))
        warn(f"{retry}.")
    return result


def take_retries() -> list[Retry]:
    """Returns what any thread of this process has retried since the last call: the longest of each source."""
    taken = [_retries.popleft() for _ in range(len(_retries))]
    return list({retry.source: retry for retry in sorted(taken, key=lambda retry: retry.seconds)}.values())
