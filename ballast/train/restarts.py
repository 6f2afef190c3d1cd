"""Keeps stage 6 going when a worker dies or hangs, by starting all of them again from the last checkpoint."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ballast.errors import BallastError
from ballast.models.saved import FINAL_FOLDER
from ballast.parallel.launch import WorkerLost, launch_workers
from ballast.parallel.nodes import Nodes
from ballast.parallel.watchdog import Heartbeat
from ballast.storage.events import EventKind, RunEvent, write_event
from ballast.train.state.experiment import tidy_experiment

# From one checkpoint. An exception can come from a device that has failed once, but is more often a bug.
_RESTARTS, _RESTARTS_AFTER_EXCEPTION = 3, 1


def run_with_restarts(
    work: Callable[[Heartbeat, Path], None], workers: int, exp: Path, nodes: Nodes, deadline: float
) -> None:
    """Runs `work(heartbeat, checkpoint_folder)` in each worker, and again if one is lost.

    Every node calls this, with the experiment locked by the first.
    """
    starts: list[str] = []
    lost: WorkerLost | None = None
    while start := nodes.from_leader(partial(_next_start, exp, lost, starts)):
        starts.append(start)
        try:
            return launch_workers(work, workers, Path(start), nodes=nodes, deadline=deadline)
        except WorkerLost as error:
            lost = error


def _next_start(exp: Path, lost: WorkerLost | None, starts: list[str]) -> str | None:
    """Returns the checkpoint to start from, or None if the run is over. Raises if it has failed too often."""
    checkpoint = tidy_experiment(exp)
    if checkpoint is None or (exp / FINAL_FOLDER).exists():
        return None
    if lost:
        tries = starts.count(str(checkpoint.folder))
        if tries > (_RESTARTS_AFTER_EXCEPTION if lost.cause == "raised" else _RESTARTS):
            raise BallastError(f"{tries} starts from {checkpoint.folder} have failed; in the last, {lost}")
        first, *details = str(lost).splitlines()
        message = f"{' '.join([first, *details[-1:]])}; starting the workers again from {checkpoint.folder}"
        write_event(
            exp,
            RunEvent.of(
                checkpoint.state.progress.step,
                EventKind.RESTART,
                message,
                worker=lost.worker,
                cause=lost.cause,
            ),
        )
    return str(checkpoint.folder)
