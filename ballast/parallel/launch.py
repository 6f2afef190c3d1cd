"""Starts this node's workers through torch's elastic launcher, and finds the first cause if they fail."""

import importlib
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ballast.parallel.failures import KINDS, Failure, failure_of
from ballast.parallel.nodes import Nodes, free_port
from ballast.parallel.watchdog import Heartbeat, State, Watchdog
from ballast.storage.events import append_record, read_records
from ballast.system.exits import ExitWatch
from ballast.system.signals import STOP_SIGNALS

if TYPE_CHECKING:
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig

_FAILURES, _STOP = "failures.jsonl", "stop"


def launch_workers(
    work: Callable[..., None], workers: int, *args: Any, nodes: Nodes | None = None, deadline: float = 600
) -> None:
    """Calls `work(heartbeat, *args)` in `workers` new processes.

    Every node raises the same error, or none.
    """
    # These take most of a second to import, which neither the workers nor a warm start should pay.
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import elastic_launch

    nodes = nodes or Nodes()
    config = _launch_config(nodes, workers)
    with tempfile.TemporaryDirectory(prefix="ballast-") as name:
        scratch, ranks = Path(name), nodes.ranks(workers)
        heartbeats = {rank: Heartbeat.create(scratch / str(rank)) for rank in ranks}
        watchdog, exits, failures = Watchdog(heartbeats, nodes, deadline), ExitWatch(), []
        default_scratch, tempfile.tempdir = tempfile.tempdir, name  # the launcher never removes its files
        try:
            with _launcher_signals((scratch / _STOP).touch), watchdog.watching():
                elastic_launch(config, _run_worker)(work, os.getpid(), scratch, *args)
        except ChildFailedError as error:
            failures = list(_failures(error, scratch, heartbeats, watchdog, exits))
            nodes.anywhere(True)
        finally:
            tempfile.tempdir = default_scratch
    if failures := [Failure(*failure) for part in nodes.gather(failures) for failure in part]:
        first = min(failures, key=lambda failure: (KINDS.index(failure.kind), failure.when))
        raise first.as_error()


def _launch_config(nodes: Nodes, workers: int) -> "LaunchConfig":
    from torch.distributed.launcher.api import LaunchConfig

    if nodes.host in ("127.0.0.1", "localhost"):
        # Gloo would otherwise look up the host's name, which many laptops and containers cannot resolve.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    # The launcher logs each failure with a traceback of its own; the workers' own reports say it better.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("torch.distributed."):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    return LaunchConfig(
        min_nodes=nodes.count,
        max_nodes=nodes.count,
        nproc_per_node=len(nodes.ranks(workers)),
        run_id="ballast",
        rdzv_backend="static",
        rdzv_endpoint=f"{nodes.host}:{nodes.from_leader(free_port)}",  # a new port holds no stale addresses
        rdzv_configs={"rank": nodes.rank},
        max_restarts=0,  # it would also restart a run that has given up, or was told to stop
        monitor_interval=0.1,
    )


def _failures(
    error: "ChildFailedError",
    scratch: Path,
    heartbeats: dict[int, Heartbeat],
    watchdog: Watchdog,
    exits: ExitWatch,
) -> Iterator[Failure]:
    """Yields all that is known of this node's failures: from the workers, the watchdog and the launcher."""
    reported = [Failure(**record) for record in read_records(scratch / _FAILURES)]
    yield from reported
    if hang := watchdog.hang:
        yield Failure(
            "hung" if hang.is_certain else "waited", hang.worker, f"worker {hang.worker} {hang.what}"
        )
    rank, first = error.get_first_failure()
    if (scratch / _STOP).exists() or -first.exitcode in STOP_SIGNALS:
        yield Failure.signalled(rank)
    explained = watchdog.killed | {failure.worker for failure in reported}
    silent = [
        other
        for other, heartbeat in heartbeats.items()
        if other not in explained and heartbeat.state != State.DONE
    ]
    if rank in silent:
        yield Failure("died", rank, f"worker {rank} died ({exits.describe(first.exitcode)})")
    elif (
        silent and heartbeats[silent[0]].state != State.STARTING
    ):  # the launcher itself ends those that start
        yield Failure("died", silent[0], f"worker {silent[0]} died")


def _run_worker(work: Callable[..., None], launcher: int, scratch: Path, *args: Any) -> None:
    """Runs `work` in a worker's process, and records why it failed, if it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher passes Ctrl-C on, as a SIGTERM
    rank = int(os.environ["RANK"])
    heartbeat = Heartbeat(scratch / str(rank))
    threading.Thread(
        target=_follow_launcher, args=(launcher, scratch / _STOP, heartbeat), daemon=True
    ).start()
    if not (failure := failure_of(partial(work, heartbeat, *args), rank)):
        return heartbeat.beat(State.DONE)
    append_record(scratch / _FAILURES, failure._asdict())
    sys.stdout.flush()
    os._exit(failure.status)  # an orderly exit can wait for peers that are waiting for us


def _follow_launcher(launcher: int, stop: Path, heartbeat: Heartbeat) -> None:
    """Passes the launcher's stop signal on to this worker, and ends the worker if the launcher dies.

    An orphaned worker would write checkpoints beside the resumed run.
    """
    told = False
    while os.getppid() == launcher:
        heartbeat.tick()
        if not told and (told := stop.exists()):
            os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)
    os._exit(1)


@contextmanager
def _launcher_signals(on_signal: Callable[[], None]) -> Iterator[None]:
    """Replaces the elastic launcher's signal handler, with which a second Ctrl-C would cut a save short.

    The launcher has no setting for this, and in torch 1.13 it cannot be kept from installing its handler.
    """
    api: Any = importlib.import_module("torch.distributed.elastic.multiprocessing.api")
    theirs = api._terminate_process_handler
    numbers = (*STOP_SIGNALS, signal.SIGHUP, signal.SIGQUIT)

    def ours(number: int, _frame: object) -> None:
        if before[signal.Signals(number)] is not signal.SIG_IGN:  # as SIGHUP is under nohup
            on_signal()

    api._terminate_process_handler = ours
    before = {number: signal.signal(number, ours) for number in numbers}
    try:
        yield
    finally:
        api._terminate_process_handler = theirs
        for number, handler in before.items():
            signal.signal(number, handler)
