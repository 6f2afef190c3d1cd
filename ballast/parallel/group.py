"""The workers of a run, as each of them sees the others. A group of one needs no torch.distributed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ballast.errors import InputError, some_of
from ballast.parallel.watchdog import Heartbeat, State
from ballast.system import devices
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
    nccl: Any = None  # the process group that sends tensors, unless Gloo's does

    @property
    def backend(self) -> str:
        return "gloo" if self.nccl is None else "nccl"

    @property
    def is_leader(self) -> bool:
        """Whether this is the worker that reports and writes shared files."""
        return self.rank == 0

    def gather(self, message: Any) -> list[Any]:
        """Gives every worker all workers' messages, by rank. They travel as JSON, not as pickles."""
        if self.size == 1:
            return [message]
        with self._waiting():
            return gather_json(message, _CPU)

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
        # A GPU's calls only join a queue. Without waiting for it, this worker's own kernels would count as
        # waiting, and waiting for the others as work, so that the watchdog would blame the wrong worker.
        devices.synchronise(self.comm_device)
        with self._waiting():
            dist.all_reduce(sent, operation, self.nccl)
            devices.synchronise(self.comm_device)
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


def choose_backend(places: Sequence[tuple[str, bool]]) -> str:
    """Returns the backend for tensors, from each worker's type of device and whether it has that to itself.

    NCCL refuses two workers on one GPU. Raises InputError if only some workers have a GPU.
    """
    on_cpu = [str(rank) for rank, (kind, _) in enumerate(places) if kind == "cpu"]
    if 0 < len(on_cpu) < len(places):
        raise InputError(
            f"of {len(places)} workers, no GPU is seen by {some_of(on_cpu)}; "
            "leave out their nodes, or set train.device=cpu."
        )
    return "nccl" if all(kind == "cuda" and is_own for kind, is_own in places) else "gloo"


@contextmanager
def join_group(device: torch.device, heartbeat: Heartbeat) -> Iterator[WorkerGroup]:
    """Joins the other workers through torch.distributed, and yields their group.

    The process must have been started by `launch_workers`.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # Gloo works on any node, so the workers can meet over it and agree on a backend for their tensors.
    dist.init_process_group("gloo", timeout=_NEVER)
    group = WorkerGroup(dist.get_rank(), dist.get_world_size(), heartbeat=heartbeat)
    place = device.type, place_on_node()[1] <= torch.cuda.device_count()
    if choose_backend(gather_json(place, _CPU)) == "nccl":
        group = replace(group, comm_device=device, nccl=dist.new_group(backend="nccl", timeout=_NEVER))
    yield group
    # This is skipped after an error, since it can wait for peers that are themselves waiting for this worker.
    dist.destroy_process_group()
