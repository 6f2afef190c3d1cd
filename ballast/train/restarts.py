"""Keeps a stage going when a worker dies or hangs, by starting again from the last checkpoint.

It needs no torch, so that a single worker can be forked from a process that has loaded nothing.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ballast.parallel.failures import RunLost, WorkerLost, in_one_line
from ballast.parallel.launch import launch_workers
from ballast.parallel.nodes import Nodes
from ballast.parallel.sole_worker import SoleWorker
from ballast.parallel.watchdog import Heartbeat
from ballast.storage.events import EVENTS_FILE, EventKind, RunEvent, drop_torn_line, write_event
from ballast.storage.locking import lock_experiment, use_parents_lock
from ballast.train.state.layout import checkpoint_folders, step_of

# From one checkpoint. An exception can come from a device that has failed once, but is more often a bug.
_RESTARTS, _RESTARTS_AFTER_EXCEPTION = 3, 1


def run_with_restarts(
    work: Callable[[Heartbeat, Path], None],
    workers: int,
    exp: Path,
    nodes: Nodes,
    deadline: float,
    find_start: Callable[[], Path | None],
) -> None:
    """Runs `work(heartbeat, checkpoint_folder)` in each worker, and again if one is lost.

    `find_start` returns that folder, or None if the run is over. Every node calls this, with the experiment
    locked by the first.
    """

    def next_start(lost: WorkerLost | None) -> str | None:
        start = find_start()
        if start and lost:
            restarts.allow(lost, start)
        return str(start) if start else None

    restarts, lost = _Restarts(exp), None
    while start := nodes.from_leader(partial(next_start, lost)):
        restarts.note_start(Path(start))
        try:
            return launch_workers(
                work, workers, Path(start), nodes=nodes, deadline=restarts.patience * deadline
            )
        except WorkerLost as error:
            restarts.note_loss(lost := error)


def run_alone_with_restarts(stage: Callable[[], None], exp: Path, deadline: float) -> None:
    """Runs a stage of one worker in a child process, and again if that is lost.

    The experiment stays locked in between. `stage` finds the checkpoint to go on from by itself.
    """

    def work() -> None:
        use_parents_lock(exp)
        stage()

    with lock_experiment(exp):
        worker, restarts = SoleWorker(work), _Restarts(exp)
        while True:
            restarts.note_start(_newest_checkpoint(exp))
            try:
                return worker.run(restarts.patience * deadline)
            except RunLost:
                raise
            except WorkerLost as lost:
                restarts.note_loss(lost)
                drop_torn_line(exp / EVENTS_FILE)
                restarts.allow(lost, _newest_checkpoint(exp))


class _Restarts:
    """Counts the starts of a stage by their checkpoint, which is None before the first."""

    def __init__(self, exp: Path) -> None:
        self._exp = exp
        self._starts: list[Path | None] = []
        self.patience = 1  # multiplies the deadline

    def note_start(self, checkpoint: Path | None) -> None:
        self._starts.append(checkpoint)

    def note_loss(self, lost: WorkerLost) -> None:
        # A hang may be slow work, such as compiling, which would miss the same deadline again.
        if lost.cause in ("hung", "waited"):
            self.patience = min(2 * self.patience, 2**_RESTARTS)

    def allow(self, lost: WorkerLost, checkpoint: Path | None) -> None:
        """Announces another start from `checkpoint`, or raises `RunLost` if too many have failed."""
        tries, place = self._starts.count(checkpoint), checkpoint or "the beginning"
        if tries > (_RESTARTS_AFTER_EXCEPTION if lost.cause == "raised" else _RESTARTS):
            message = f"{tries} starts from {place} have failed; in the last, {lost}"
            if lost.cause == "hung":
                message += "; if it is only slow, raise parallel.deadline_seconds"
            raise RunLost(message, lost.worker, lost.cause)
        message = f"{in_one_line(str(lost))}; starting again from {place}"
        step = step_of(checkpoint) if checkpoint else 0
        write_event(
            self._exp, RunEvent.of(step, EventKind.RESTART, message, worker=lost.worker, cause=lost.cause)
        )


def _newest_checkpoint(exp: Path) -> Path | None:
    return max(checkpoint_folders(exp), default=None)
