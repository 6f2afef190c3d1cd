"""Says in words how a process ended."""

import signal
from contextlib import suppress
from pathlib import Path


class ExitWatch:
    """Describes the end of a process that was started after this object was made."""

    def __init__(self) -> None:
        self._kills_before = _kills_for_memory()

    def describe(self, code: int) -> str:
        """Returns the cause of a return code, which is negative for a signal."""
        if code >= 0:
            return f"status {code}"
        if code != -signal.SIGKILL:
            return next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        kills = _kills_for_memory()
        if kills is None:
            return "SIGKILL, perhaps for lack of memory"
        if kills == self._kills_before:
            return "SIGKILL"
        return "SIGKILL, most likely for lack of memory: lower train.batch_seconds, or give the job more"


def _kills_for_memory() -> int | None:
    """Returns how many processes Linux has killed for lack of memory, in or outside a job's limit."""
    with suppress(OSError, KeyError):
        return int(dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())["oom_kill"])
    return None
