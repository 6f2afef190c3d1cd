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
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from ballast.compat import launcher_signals
from ballast.errors import BallastError, GaveUp, InputError, Stopped, explain_os_error
from ballast.events import append_record

_ERRORS = {error.exit_status: error for error in (BallastError, InputError, GaveUp, Stopped)}


def launch_workers(work: Callable[..., None], workers: int, *args: Any) -> None:
    """Calls `work(rank, *args)` in `workers` new processes. A worker's BallastError is raised here."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Gloo would otherwise look up the host's name, which many laptops and containers cannot resolve.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    # The launcher logs each failure with a traceback of its own; the verdicts below say it better.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("torch.distributed."):
            logging.getLogger(name).setLevel(logging.CRITICAL)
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
        verdicts, stop = Path(scratch, "verdicts.jsonl"), Path(scratch, "stop")
        default_scratch, tempfile.tempdir = tempfile.tempdir, scratch  # the launcher never removes its files
        try:
            with launcher_signals(stop.touch):
                elastic_launch(config, _run_worker)(work, os.getpid(), verdicts, stop, *args)
        except ChildFailedError as error:
            raise _explain(error, verdicts, stop.exists()) from None
        finally:
            tempfile.tempdir = default_scratch


def _explain(error: ChildFailedError, verdicts: Path, was_stopped: bool) -> BallastError:
    if was_stopped:
        stopped = Stopped("stopped by a signal; run the same command to resume.")
        return _first_verdict(verdicts, only=Stopped) or stopped
    rank, failure = error.get_first_failure()
    was_killed = failure.exitcode < 0
    cause = signal.Signals(-failure.exitcode).name if was_killed else f"status {failure.exitcode}"
    died = BallastError(f"worker {rank} died ({cause}); run the same command to resume.")
    # A killed worker leaves no verdict, and those of its peers only say that it is gone.
    return died if was_killed else _first_verdict(verdicts) or died


def _run_worker(work: Callable[..., None], launcher: int, verdicts: Path, stop: Path, *args: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher passes Ctrl-C on, as a SIGTERM
    threading.Thread(target=_follow_launcher, args=(launcher, stop), daemon=True).start()
    rank = int(os.environ["RANK"])
    try:
        return work(rank, *args)
    except BallastError as caught:
        error = caught
    except OSError as caught:
        error = explain_os_error(caught)
    except Exception:  # a bug, here or in a user's model
        error = BallastError(f"worker {rank} failed:\n{traceback.format_exc().strip()}")
    append_record(verdicts, {"status": error.exit_status, "message": str(error)})
    sys.stdout.flush()
    os._exit(error.exit_status)  # an orderly exit can wait for peers that are waiting for us


def _first_verdict(path: Path, only: type[BallastError] = BallastError) -> BallastError | None:
    """The first failure is the cause of the others."""
    records = map(json.loads, path.read_bytes().splitlines()) if path.exists() else ()
    errors = (_ERRORS[record["status"]](record["message"]) for record in records)
    return next((error for error in errors if isinstance(error, only)), None)


def _follow_launcher(launcher: int, stop: Path) -> None:
    """Passes on its signal, and ends with it: an orphan would write checkpoints beside the resumed run."""
    told = False
    while os.getppid() == launcher:
        if not told and (told := stop.exists()):
            os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.1)
    os._exit(1)
