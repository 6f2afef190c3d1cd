"""Starts worker processes on this machine through torch's elastic launcher."""

import json
import logging
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from ballast.errors import BallastError, GaveUp, InputError, Stopped, explain_os_error

_VERDICTS = {error.exit_status: error for error in (BallastError, InputError, GaveUp, Stopped)}


def launch_workers(work: Callable[..., None], workers: int, *args: Any) -> None:
    """Calls `work(rank, *args)` in each of `workers` new processes. A worker's BallastError is raised here."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Gloo would otherwise look up the host's name, which many laptops and containers cannot resolve.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=workers,
        run_id="ballast",
        rdzv_backend="static",
        rdzv_endpoint=f"127.0.0.1:{port}",
        rdzv_configs={"rank": 0},
        max_restarts=0,
        monitor_interval=0.1,
    )
    with tempfile.TemporaryDirectory(prefix="ballast-") as scratch:
        verdict = Path(scratch, "verdict.json")
        default_scratch, tempfile.tempdir = tempfile.tempdir, scratch  # the launcher never removes its files
        try:
            elastic_launch(config, _run_worker)(work, os.getpid(), verdict, *args)
        except SignalException:
            if not verdict.exists():
                raise Stopped("stopped by a signal; run the same command to resume.") from None
        except ChildFailedError as error:
            if not verdict.exists():
                raise BallastError(_describe_death(error)) from None
        finally:
            tempfile.tempdir = default_scratch
        if verdict.exists():
            status, message = json.loads(verdict.read_bytes())
            raise _VERDICTS[status](message)


def _run_worker(work: Callable[..., None], launcher: int, verdict: Path, *args: Any) -> None:
    threading.Thread(target=_exit_with, args=(launcher,), daemon=True).start()
    rank = int(os.environ["RANK"])
    try:
        work(rank, *args)
    except (BallastError, OSError) as caught:
        error = caught if isinstance(caught, BallastError) else explain_os_error(caught)
        draft = verdict.with_suffix(f".{rank}")
        draft.write_text(json.dumps([error.exit_status, str(error)]), encoding="utf-8")
        draft.replace(verdict)
        if not isinstance(error, GaveUp | Stopped):  # those two are raised by all workers together
            sys.exit(error.exit_status)


def _exit_with(launcher: int) -> None:
    """An orphaned worker would go on writing checkpoints beside the run that resumes it."""
    while os.getppid() == launcher:
        time.sleep(0.2)
    os._exit(1)


def _describe_death(error: ChildFailedError) -> str:
    rank, failure = error.get_first_failure()
    if isinstance(failure.message, dict):  # an exception: a bug, here or in a user's model
        trace = failure.message["message"]["extraInfo"]["py_callstack"]
        return f"worker {rank} failed:\n{trace}"
    cause = signal.Signals(-failure.exitcode).name if failure.exitcode < 0 else f"status {failure.exitcode}"
    return f"worker {rank} died ({cause}); run the same command to resume from the last checkpoint."
