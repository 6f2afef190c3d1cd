"""The workers of a run, as each of them sees the others. A group of one needs no torch.distributed."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ballast.parallel.watchdog import Heartbeat, State
from ballast.system.collectives import gather_json

_CPU = torch.device("cpu")
_NEVER = timedelta(days=7)  # deadlines are the business of the watchdog, which can name the worker


@dataclass(frozen=True)
class WorkerGroup:
    """One worker's rank among the workers of a run, and the collective operations between them.

    Every worker must make the same calls, in the same order. The default is a group of one.
    """

    rank: int = 0
    size: int = 1
    comm_device: torch.device = _CPU  # where tensors must be for the backend to send them
    heartbeat: Heartbeat = field(default_factory=Heartbeat)

    @property
    def is_leader(self) -> bool:
        """Whether this is the worker that reports and writes shared files."""
        return self.rank == 0

    def gather(self, message: Any) -> list[Any]:
        """Gives every worker all workers' messages, by rank. They travel as JSON, not as pickles."""
        if self.size == 1:
            return [message]
        with self._waiting():
            return gather_json(message, self.comm_device)

    def total(self, tensor: Tensor) -> Tensor:
        """Returns the elementwise sum over all workers. It may overwrite `tensor`."""
        return self._reduce(tensor, dist.ReduceOp.SUM)

    def maximum(self, tensor: Tensor) -> Tensor:
        """Returns the elementwise maximum over all workers. It may overwrite `tensor`."""
        return self._reduce(tensor, dist.ReduceOp.MAX)

    def wait_for_all(self) -> None:
        self.gather(None)

    def _reduce(self, tensor: Tensor, operation: Any) -> Tensor:
        """Returns the all-reduce of `tensor`, on the same device. It may overwrite `tensor`."""
        if self.size == 1:
            return tensor
        sent = tensor.to(self.comm_device)
        with self._waiting():
            dist.all_reduce(sent, operation)
            return sent.to(tensor.device)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self.heartbeat.beat(State.WAITING)
        yield
        self.heartbeat.beat()


def place_on_node() -> tuple[int, int]:
    """Returns this worker's rank among its node's workers, and their number.

    The process must have been started by `launch_workers`.
    """
    return int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])


def node_count() -> int:
    return int(os.environ["GROUP_WORLD_SIZE"])


def choose_backend(device: torch.device) -> str:
    """Returns "nccl" if every worker has a GPU of its own, and otherwise "gloo"."""
    # NCCL refuses two workers on one GPU. All must choose alike, so the fullest node decides.
    most_on_a_node = math.ceil(int(os.environ["WORLD_SIZE"]) / node_count())
    return "nccl" if device.type == "cuda" and most_on_a_node <= torch.cuda.device_count() else "gloo"


@contextmanager
def join_group(device: torch.device, heartbeat: Heartbeat) -> Iterator[WorkerGroup]:
    """Joins the other workers through torch.distributed, and yields their group.

    The process must have been started by `launch_workers`.
    """
    backend = choose_backend(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group(backend, timeout=_NEVER)
    yield WorkerGroup(
        dist.get_rank(), dist.get_world_size(), device if backend == "nccl" else _CPU, heartbeat
    )
    # This is skipped after an error, since it can wait for peers that are themselves waiting for this worker.
    dist.destroy_process_group()
