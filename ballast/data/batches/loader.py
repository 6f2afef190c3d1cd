"""Reads batches ahead of their steps, into pinned memory, and augments them on the device."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ballast.config.schema import Config
from ballast.data.batches.padding import pad_features
from ballast.data.batches.sampler import Position
from ballast.data.features.feature_set import load_features
from ballast.data.front_ends._spec_augment import Augmentation
from ballast.system import devices
from ballast.train.inputs import Inputs
from ballast.train.optim.objective import Batch

STEPS_AHEAD = 3


class BatchRequest(NamedTuple):
    """All that a batch depends on, so one read before a rollback or a quarantine is never misused."""

    position: Position
    rows: tuple[int, ...]
    width: int | None = None


@dataclass(frozen=True)
class HostBatch:
    """A batch on the host."""

    order: BatchRequest
    ids: list[str]
    targets: list[list[int]]
    lengths: Tensor
    views: list[Tensor]  # (B, T, F) each, with noise mixed in


class Loader:
    def __init__(self, config: Config, inputs: Inputs, device: torch.device) -> None:
        self._config, self._data, self._noise, self._device = config, inputs.train, inputs.noise, device
        # On a CPU, further threads would take their cores from the model.
        self._pool = ThreadPoolExecutor(STEPS_AHEAD if device.type == "cuda" else 1, "loader")
        self._reading: dict[BatchRequest, Future[tuple[HostBatch, list[Augmentation]]]] = {}

    def load(self, orders: Sequence[BatchRequest], upcoming: Sequence[BatchRequest] = ()) -> list[Batch]:
        reading = {
            order: self._reading.get(order) or self._pool.submit(self._read_and_draw, order)
            for order in (*orders, *upcoming)
        }
        self._reading = {order: reading[order] for order in upcoming}
        return [self.finish(*reading[order].result()) for order in orders]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def read(self, order: BatchRequest) -> HostBatch:
        data, matrices = self._data, [load_features(self._data.example(row)) for row in order.rows]
        views = [matrices]
        if noise := self._noise:
            views = [list(map(noise, matrices, seeds)) for seeds in self._seeds(order)]
        padded = [pad_features(view, order.width) for view in views]
        features = [devices.pinned(view, self._device) for view, _ in padded]
        ids, targets = list(map(data.id, order.rows)), list(map(data.target, order.rows))
        return HostBatch(order, ids, targets, padded[0][1], features)

    def draw(self, batch: HostBatch) -> list[Augmentation]:
        """One for each view."""
        draw = partial(Augmentation.draw, self._config.augment, batch.lengths.tolist(), batch.views[0].shape)
        return [draw(seeds) for seeds in self._seeds(batch.order)]

    def finish(self, batch: HostBatch, augmentations: Sequence[Augmentation]) -> Batch:
        move = partial(devices.to_device, device=self._device)
        views, lengths = list(map(move, batch.views)), move(batch.lengths)
        first, *second = (
            augmentation.moved(move)(views[number % len(views)], lengths)
            for number, augmentation in enumerate(augmentations)
        )
        entropy = [self._config.train.seed, *batch.order.position]
        dropout_seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        has_fixed_shape = batch.order.width is not None
        return Batch(
            batch.ids,
            first,
            batch.lengths,
            batch.targets,
            dropout_seed,
            next(iter(second), None),
            has_fixed_shape,
        )

    def _read_and_draw(self, order: BatchRequest) -> tuple[HostBatch, list[Augmentation]]:
        batch = self.read(order)
        return batch, self.draw(batch)

    def _seeds(self, order: BatchRequest) -> list[list[tuple[int, ...]]]:
        """For each view and utterance."""
        first: list[tuple[int, ...]] = [
            (self._config.train.seed, order.position.epoch, row) for row in order.rows
        ]
        return [first, [(*seed, 1) for seed in first]] if self._config.criterion.consistency else [first]
