"""The trainer's restore points, on disk."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ballast.guards.run.comparison import BATCHES
from ballast.guards.run.scoring import losses_under
from ballast.guards.run.store import Store
from ballast.train.evaluation import Evaluator, sample_of
from ballast.train.state import checkpoints
from ballast.train.state.checkpoints import Checkpoint
from ballast.train.state.layout import restore_point_path
from ballast.train.state.run_state import RunState
from ballast.train.state.saver import Saver
from ballast.train.worker import Setup, Worker

_SAMPLE_SECONDS, _SAMPLE_UTTERANCES = 120, 3 * BATCHES  # at least


class DiskStore(Store):
    """Keeps restore points in the experiment. It scores them on a fixed sample of the training set."""

    replays_data = True

    def __init__(self, setup: Setup, worker: Worker, state: RunState, saver: Saver) -> None:
        self._setup, self._worker, self._state, self._saver = setup, worker, state, saver

    def save(self, step: int) -> None:
        self._saver.restore_point(self._state, self._worker.state())

    def holds(self, step: int) -> bool:
        self._saver.finish()
        point = checkpoints.open_restore_point(self._setup.exp, step)
        return all(self._setup.group.gather(point is not None))  # a node may see other files than its peers

    def load(self, step: int) -> RunState:
        point = self._open(step)
        self._saver.finish()  # so that no file of this step is taken to hold the weights that are loaded now
        self._worker.rewind(point)
        return point.state

    def losses(self, steps: Sequence[int]) -> list[list[float]]:
        versions = [self._open(step).weights() for step in steps]
        return losses_under(self._setup.model, versions, partial(self._sample().training_losses, BATCHES))

    def _open(self, step: int) -> Checkpoint:
        """Opens a restore point that `holds` has verified."""
        return Checkpoint.open(restore_point_path(self._setup.exp, step))

    def _sample(self) -> Evaluator:
        setup = self._setup
        sample = sample_of(setup.inputs.train, _SAMPLE_SECONDS, _SAMPLE_UTTERANCES)
        # Batch norm would spread a bad utterance's NaN to its whole batch.
        sound = [row for row in range(len(sample)) if sample.original(row) not in self._state.quarantine]
        sample = sample.subset(np.array(sound)) if sound else sample
        return Evaluator(setup, sample, setup.config.train.batch_seconds)
