"""Notices a worker that hangs, and ends the peers of one that has failed, which could wait for ever."""

import mmap
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from ballast.parallel.nodes import Nodes
from ballast.storage.files import write_bytes
from ballast.system.parent_watch import is_alive

_TICK = 0.25
_GRACE = 5.0  # for the peers to end by themselves, and say why
_START_SECONDS = 1800.0  # at least; loading a large corpus is slow
_PID, _STATE, _PROGRESS, _TICKS = range(4)


class State(IntEnum):
    """What a worker is doing, as its heartbeat tells the watchdog."""

    STARTING = 0
    WORKING = 1
    WAITING = 2  # for the other workers
    DONE = 3


class Heartbeat:
    """A worker's signs of life, in memory that it shares with its launcher.

    Writing them needs no system call.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.signs = np.zeros(4, np.int64) if path is None else np.memmap(path, np.int64, "r+")

    @classmethod
    def create(cls, path: Path) -> "Heartbeat":
        """Writes a new heartbeat file, and returns the heartbeat that is mapped to it."""
        write_bytes(path, cls().signs.tobytes())
        return cls(path)

    @classmethod
    def shared_with_children(cls) -> "Heartbeat":
        """Returns a heartbeat in memory that forked processes share, which needs no file."""
        heartbeat = cls()
        heartbeat.signs = np.frombuffer(mmap.mmap(-1, heartbeat.signs.nbytes), np.int64)
        return heartbeat

    @property
    def state(self) -> State:
        return State(int(self.signs[_STATE]))

    def beat(self, state: State = State.WORKING) -> None:
        """Notes that the worker has made progress, and is now in `state`."""
        self.signs[_STATE] = state
        self.note_progress()

    def note_progress(self) -> None:
        """Notes progress that leaves the worker's state as it is, such as that of another thread."""
        self.signs[_PROGRESS] += 1

    def tick(self) -> None:
        """Notes that the worker's process is running, and its id.

        A thread of its own calls this, so that it goes on in a worker that waits, but not in a frozen one.
        """
        self.signs[_PID] = os.getpid()
        self.signs[_TICKS] += 1


@dataclass(frozen=True)
class Hang:
    """A worker that has missed its deadline, and a description of how."""

    worker: int
    what: str
    is_certain: bool  # one that only waits may be waiting for a worker on another node


class Watchdog:
    """Watches the heartbeats of a node's workers, and kills them all once any worker hangs or dies.

    `deadline` is how many seconds a worker may go without progress.
    """

    def __init__(self, heartbeats: dict[int, Heartbeat], nodes: Nodes, deadline: float) -> None:
        self._heartbeats, self._nodes, self._deadline = heartbeats, nodes, deadline
        self._signs = {rank: heartbeat.signs.copy() for rank, heartbeat in heartbeats.items()}
        self._still = {rank: np.zeros(4) for rank in heartbeats}  # seconds since each sign changed
        self._over = threading.Event()
        self.hang: Hang | None = None
        self.killed: set[int] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watches the workers from a background thread, for the length of the `with` block."""
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._over.set()
            thread.join()

    def _watch(self) -> None:
        while not self._nodes.anywhere(self._is_in_trouble()):
            if self._over.wait(_TICK):
                return
        if self.hang:
            self._kill(self.hang.worker)
        self._over.wait(_GRACE)
        while not self._over.is_set():  # repeated, as a worker that is starting has not written its pid yet
            for rank in self._heartbeats:
                self._kill(rank)
            self._over.wait(_TICK)

    def _is_in_trouble(self) -> bool:
        hangs = [hang for rank in self._heartbeats if (hang := self._look_at(rank))]
        self.hang = max(hangs, key=lambda hang: hang.is_certain, default=None)
        return bool(hangs) or any(
            heartbeat.signs[_PID]
            and not is_alive(int(heartbeat.signs[_PID]))
            and heartbeat.state != State.DONE
            for heartbeat in self._heartbeats.values()
        )

    def _look_at(self, rank: int) -> Hang | None:
        """Reads a worker's heartbeat, once a tick, and returns a `Hang` if it has missed its deadline."""
        # Time is counted in ticks, so that a job that was suspended as a whole has not hung.
        signs = self._heartbeats[rank].signs.copy()
        still = self._still[rank] = np.where(signs == self._signs[rank], self._still[rank] + _TICK, 0)
        self._signs[rank], state, deadline = signs, signs[_STATE], self._deadline
        if state == State.DONE:
            return None
        if state == State.STARTING:
            deadline = max(deadline, _START_SECONDS)
        if still[_PROGRESS] > deadline and (state != State.WAITING or still[_TICKS] > deadline / 2):
            return Hang(rank, f"made no progress for {deadline:g} s", is_certain=True)
        if still[_PROGRESS] > 3 * deadline:
            return Hang(rank, f"waited for the others for {3 * deadline:g} s", is_certain=False)
        return None

    def _kill(self, rank: int) -> None:
        if (pid := int(self._heartbeats[rank].signs[_PID])) and is_alive(pid):
            self.killed.add(rank)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
