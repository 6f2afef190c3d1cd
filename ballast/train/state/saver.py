"""Writes checkpoints, restore points and snapshots, in the background unless that costs too much memory."""

import copy
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ballast.guards.step.stepper import StepperState
from ballast.parallel.group import WorkerGroup
from ballast.storage.records import from_json
from ballast.storage.tensor_files import size_of
from ballast.storage.tensors import copy_to_host
from ballast.train.state import checkpoints, layout
from ballast.train.state.checkpoints import Tensors, WorkerState
from ballast.train.state.frozen import FrozenWeights
from ballast.train.state.run_state import RunState
from ballast.train.state.step_files import StepFiles

_LARGEST_COPY = 128_000_000  # bytes, of tensors that are in the host's memory already


@dataclass(frozen=True)
class _Draft:
    """A checkpoint of several workers, of which this worker's part is being written."""

    state: RunState
    stepper: StepperState
    digests: Future[dict[str, str]]


class Saver:
    """The background writer of a worker. Every worker makes the same calls, at the same steps.

    One step's files are finished before the next one's begin. That bounds the copies in memory, and keeps the
    pruning after a save from deleting what a later step has written.

    Training goes on while a copy is written. A large model on a CPU waits instead, while its own tensors are
    written: with AdamW, a copy would add three times its weights to the memory.
    """

    def __init__(self, exp: Path, group: WorkerGroup, keep: int) -> None:
        self._exp, self._group, self._keep = exp, group, keep
        self._thread = ThreadPoolExecutor(1, "saver")
        self._jobs: list[Future[Any]] = []
        self._step: int | None = None  # of the files that may be unfinished
        self._checkpointed: int | None = None
        self._draft: _Draft | None = None
        self._frozen = FrozenWeights(exp) if group.is_leader else None
        self._files = StepFiles()

    def snapshot(self, step: int, weights: Tensors) -> None:
        """Starts writing the weights at the end of an epoch, if this is the leading worker."""
        self._begin(step)
        if self._group.is_leader:
            path, files = layout.snapshot_path(self._exp, step), self._files
            path.parent.mkdir(exist_ok=True)
            self._write(lambda kept, _: files.write_weights(path, kept), weights, {})

    def restore_point(self, state: RunState, mine: WorkerState) -> None:
        """Starts writing a restore point, if this is the leading worker."""
        self._begin(state.progress.step)
        if self._group.is_leader:
            self._write_state(partial(checkpoints.save_restore_point, self._exp, copy.deepcopy(state)), mine)

    def checkpoint(self, state: RunState, mine: WorkerState) -> None:
        """Starts writing this worker's part of a checkpoint, unless the step has one already."""
        folder = layout.checkpoint_path(self._exp, state.progress.step)
        # A step has one state, and replacing it would leave a moment without it.
        if state.progress.step == self._checkpointed or self._group.gather(folder.exists())[0]:
            return
        self._begin(state.progress.step)
        self._checkpointed = state.progress.step
        digests = self._write_state(partial(checkpoints.write_part, folder, self._group.rank), mine)
        draft = _Draft(copy.deepcopy(state), mine.stepper, digests)
        if self._group.size == 1:
            self._submit(lambda: self._seal(draft.state, [draft.stepper], digests.result()))
        else:
            self._draft = draft

    def poll(self) -> None:
        """Raises what has failed in the background, and seals a checkpoint that all workers have written."""
        while self._jobs and self._jobs[0].done():
            self._jobs.pop(0).result()
        if self._draft and all(self._group.gather(self._draft.digests.done())):
            self._seal_with_peers(self._draft)

    def finish(self) -> None:
        """Waits until all workers' files are on the disk."""
        if self._step is None:
            return
        if self._draft:
            self._seal_with_peers(self._draft)
        while self._jobs:
            self._jobs.pop(0).result()
        self._group.wait_for_all()
        self._step = None

    def close(self) -> None:
        self._thread.shutdown()

    def _begin(self, step: int) -> None:
        if step != self._step:
            self.finish()
            self._files = StepFiles(self._frozen.base if self._frozen else None)
        self._step = step

    def _write_state(self, job: Callable[[WorkerState, StepFiles], Any], mine: WorkerState) -> Future[Any]:
        stepper, files = mine.stepper, self._files
        return self._write(
            lambda weights, optimizer: job(WorkerState(weights, optimizer, stepper), files),
            mine.weights,
            mine.optimizer,
        )

    def _write(
        self, job: Callable[[Tensors, Tensors], Any], weights: Tensors, optimizer: Tensors
    ) -> Future[Any]:
        """Has `job` write the optimizer and, on the leading worker, the weights that are not frozen."""
        weights = self._frozen.changed(weights) if self._frozen else {}
        on_host = [t for t in (*weights.values(), *optimizer.values()) if t.device.type == "cpu"]
        if sum(map(size_of, on_host)) <= _LARGEST_COPY:
            return self._submit(job, copy_to_host(weights), copy_to_host(optimizer))
        wait([written := self._submit(job, weights, optimizer)])
        return written

    def _submit(self, job: Callable[..., Any], *args: Any) -> Future[Any]:
        earlier = self._jobs[-1:]

        def unless_failed() -> Any:
            """Runs the job unless the one before failed, so that no checkpoint refers to a missing file."""
            for other in earlier:
                other.result()
            result = job(*args)
            self._group.heartbeat.note_progress()  # a worker that waits for a slow disk has not hung
            return result

        self._jobs.append(self._thread.submit(unless_failed))
        return self._jobs[-1]

    def _seal_with_peers(self, draft: _Draft) -> None:
        parts, self._draft = self._group.gather([asdict(draft.stepper), draft.digests.result()]), None
        if self._group.is_leader:
            digests = {name: digest for _, theirs in parts for name, digest in theirs.items()}
            self._submit(
                self._seal, draft.state, [from_json(StepperState, theirs) for theirs, _ in parts], digests
            )

    def _seal(self, state: RunState, steppers: list[StepperState], digests: dict[str, str]) -> None:
        checkpoints.seal(layout.checkpoint_path(self._exp, state.progress.step), state, steppers, digests)
        checkpoints.prune_checkpoints(self._exp, self._keep)
