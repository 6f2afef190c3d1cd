"""Runs training processes in turns of a fraction of a second, so that all see the same machine load."""

import os
import platform
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from ballast.storage.events import EVENTS_FILE, Record, RecordTail

_TURN_SECONDS, _POLL_SECONDS = 0.4, 0.01
_TROUBLE = ("rollback", "restart", "reject_round")  # after which steps no longer say how much was trained


@dataclass
class Contestant:
    """A training command in a race, and its times so far.

    The command must add a `dev` event to events.jsonl in `folder` after each epoch.
    """

    name: str
    command: Sequence[object]
    folder: Path
    audio_at: Callable[[Record], float]  # the seconds of audio that it has trained on by such an event
    workers: int = 1  # that share an epoch
    clock: float = 0.0  # runs only during its turns
    laps: list[tuple[float, float]] = field(default_factory=list)  # the clock and the audio, after each epoch

    @property
    def last_epoch(self) -> float:
        """The seconds that its last epoch took, or 0 until it has finished two."""
        return self.laps[-1][0] - self.laps[-2][0] if len(self.laps) > 1 else 0.0

    @property
    def speeds(self) -> list[float]:
        """The seconds of audio per second in each epoch but the first, which includes the start-up."""
        return [(audio - before) / (now - then) for (then, before), (now, audio) in pairwise(self.laps)]


def race(contestants: Sequence[Contestant], epochs: int, deadline: float) -> None:
    """Times `epochs` epochs of each, or as many as end before `time.monotonic()` reaches `deadline`."""
    with _paused(contestants) as processes:
        tails = [RecordTail(contestant.folder / EVENTS_FILE) for contestant in contestants]
        while time.monotonic() < deadline and any(len(c.speeds) < epochs for c in contestants):
            # All begin an epoch together, and the quicker get shorter turns, so that they end it together.
            behind, longest = min(len(c.laps) for c in contestants), max(c.last_epoch for c in contestants)
            for contestant, process, tail in zip(contestants, processes, tails, strict=True):
                if len(contestant.laps) == behind:
                    share = contestant.last_epoch / longest if behind > 1 else 1 / contestant.workers
                    _take_turn(contestant, process, tail, share * _TURN_SECONDS)


def spread(values: Sequence[float], form: str = ".3f") -> str:
    """Formats the median and the range of `values`."""
    if not values:
        return "not measured in time"
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratio(first: Contestant, second: Contestant) -> str:
    """Formats the median and the range of `first`'s speed over `second`'s, epoch by epoch."""
    return spread([one / other for one, other in zip(first.speeds, second.speeds, strict=False)])


def processor() -> str:
    """Returns the name of this machine's CPU."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())


@contextmanager
def _paused(contestants: Sequence[Contestant]) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Starts each contestant's process and pauses it at once. Kills them all at the end."""
    processes = []
    try:
        for contestant in contestants:
            contestant.folder.mkdir(parents=True, exist_ok=True)
            with (contestant.folder / "output.log").open("ab") as log:
                command = list(map(str, contestant.command))
                processes.append(subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True))
            _signal(processes[-1], signal.SIGSTOP)
        yield processes
    finally:
        for process in processes:
            _signal(process, signal.SIGKILL)
            process.wait()


def _take_turn(
    contestant: Contestant, process: subprocess.Popen[bytes], tail: RecordTail, seconds: float
) -> None:
    """Lets a contestant run for `seconds`, or until it ends an epoch, and pauses it again."""
    _signal(process, signal.SIGCONT)
    start, laps = time.perf_counter(), len(contestant.laps)
    while time.perf_counter() - start < seconds and len(contestant.laps) == laps:
        time.sleep(_POLL_SECONDS)
        for record in tail.read():
            if record["kind"] in _TROUBLE:
                sys.exit(f"{contestant.name} is no healthy run: {record['message']}")
            if record["kind"] == "dev":
                now = contestant.clock + time.perf_counter() - start
                contestant.laps.append((now, contestant.audio_at(record)))
    _signal(process, signal.SIGSTOP)
    contestant.clock += time.perf_counter() - start
    if process.poll() is not None:
        output = (contestant.folder / "output.log").read_text(errors="replace")
        sys.exit(f"{contestant.name} ended early, with status {process.returncode}:\n{output[-3000:]}")


def _signal(process: subprocess.Popen[bytes], number: signal.Signals) -> None:
    """Sends a signal to a process's whole group, so that it reaches the workers too."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
