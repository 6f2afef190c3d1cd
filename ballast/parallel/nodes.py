"""The machines of a run, as the launcher on each of them sees the others. One alone needs no network."""

import json
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from ballast.errors import BallastError, InputError, error_with_status

_PATIENCE = timedelta(minutes=30)  # for another node to load its data
_FAREWELL_SECONDS = 20


class Nodes:
    """One launcher's link to those on the other machines, through a TCP store that the first node hosts."""

    def __init__(self, rank: int = 0, count: int = 1, host: str = "127.0.0.1", port: int = 0) -> None:
        self.rank, self.count, self.host = rank, count, host
        self._gathers = 0
        self._store = None
        if count > 1:
            from torch.distributed import TCPStore  # a single worker's parent does without torch

            with _contact():
                self._store = TCPStore(host, port, count, self.is_leader, _PATIENCE, wait_for_workers=False)

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def ranks(self, workers: int) -> range:
        """Returns the ranks of this node's workers, out of `workers` in all.

        If they do not divide evenly, the first nodes take one more each.
        """
        each, rest = divmod(workers, self.count)
        first = self.rank * each + min(self.rank, rest)
        return range(first, first + each + (self.rank < rest))

    def gather(self, message: Any, seconds: float = _PATIENCE.total_seconds()) -> list[Any]:
        """Gives every node all nodes' messages, by rank."""
        if self._store is None:
            return [message]
        self._gathers += 1
        key = f"gather/{self._gathers}"
        with _contact():
            self._store.set(f"{key}/{self.rank}", json.dumps(message))
            self._store.add(key, 1)
            self._wait_for(key, self.count, seconds)
            return [json.loads(self._store.get(f"{key}/{rank}")) for rank in range(self.count)]

    def from_leader(self, work: Callable[[], Any]) -> Any:
        """Does `work` on the first node. All get its result, or its error."""
        try:
            outcome = {"result": work()} if self.is_leader else None
        except BallastError as error:
            if self.count == 1:
                raise
            outcome = {"status": error.exit_status, "message": str(error)}
        first = self.gather(outcome)[0]
        if "status" in first:
            raise error_with_status(first["status"], first["message"])
        return first["result"]

    def anywhere(self, is_so_here: bool) -> bool:
        """Returns whether any node has called this with True since the last gather.

        It does not wait for the others. A loss of contact with the store counts as True.
        """
        if self._store is None:
            return is_so_here
        try:
            return self._store.add(f"flag/{self._gathers}", int(is_so_here)) > 0
        except RuntimeError:
            return True

    def leave(self) -> None:
        """Tells the first node that this one is done or, on the first node, waits briefly for the others.

        The store lives in the first node's process, which must stay until the others have read it.
        """
        with suppress(BallastError, RuntimeError):
            if self._store is not None and self.is_leader:
                self._wait_for("left", self.count - 1, _FAREWELL_SECONDS)
            elif self._store is not None:
                self._store.add("left", 1)

    def _wait_for(self, counter: str, count: int, seconds: float) -> None:
        # This polls, because the store's own wait would keep Python from handling signals.
        assert self._store is not None
        deadline = time.monotonic() + seconds
        while self._store.add(counter, 0) < count:
            if time.monotonic() > deadline or (counter != "left" and self._store.add("left", 0)):
                # A node may have answered, and left, between the two reads.
                if self._store.add(counter, 0) >= count:
                    return
                raise BallastError("another node does not answer; run the same command to resume.")
            time.sleep(0.05)


def own_place() -> tuple[int, int, str, int]:
    """Returns this node's rank, the number of nodes, and the host and the port of the first.

    Where a job spans machines, utils/slurm.py sets BALLAST_NODE to "RANK/COUNT@HOST:PORT".
    """
    place = os.environ.get("BALLAST_NODE") or "0/1@127.0.0.1:0"
    parts = re.fullmatch(r"(\d+)/(\d+)@(.+):(\d+)", place)
    if not parts or int(parts[1]) >= int(parts[2]):
        raise InputError(f"BALLAST_NODE={place} should look like 0/2@first-node:29500, counting from 0.")
    return int(parts[1]), int(parts[2]), parts[3], int(parts[4])


@contextmanager
def join_nodes() -> Iterator[Nodes]:
    """Connects to the other nodes of the job, if there are any, and leaves them at the end."""
    nodes = Nodes(*own_place())
    try:
        yield nodes
    finally:
        nodes.leave()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _contact() -> Iterator[None]:
    """Turns a failure of the store into a BallastError that says how to resume."""
    try:
        yield
    except (RuntimeError, TimeoutError) as error:
        cause = str(error).strip().splitlines()[0]
        raise BallastError(
            f"no contact with the first node ({cause}); run the same command to resume."
        ) from None
