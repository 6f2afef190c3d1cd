"""Reads batches ahead of their steps, into pinned memory, and augments them on the device."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ballast.config.schema import Config
from ballast.data.batches.batch import Batch
from ballast.data.batches.noise import NoiseMixer
from ballast.data.batches.padding import pad_features
from ballast.data.batches.sampler import Position
from ballast.data.features.feature_set import load_features
from ballast.data.features.index import Index
from ballast.data.front_ends.base import Augmentation
from ballast.system import devices

STEPS_AHEAD = 3


class BatchRequest(NamedTuple):
    """The position, rows and padded width that determine a batch.

    Prefetched batches are looked up by it, so one read before a rollback or a quarantine is never misused.
    """

    position: Position
    rows: tuple[int, ...]  # of the index
    width: int | None = None  # the frames to pad to, for a batch of a fixed shape


@dataclass(frozen=True)
class HostBatch:
    """A batch that has been read, and has yet to be moved to the device and augmented."""

    request: BatchRequest
    ids: list[str]
    targets: list[list[int]]
    lengths: Tensor
    views: list[Tensor]  # (B, T, F) each, with noise mixed in; without noise, one serves for all


class Loader:
    """A prefetching loader of the batches of `data`. Each has `views` differently augmented copies."""

    def __init__(
        self, config: Config, data: Index, noise: NoiseMixer | None, views: int, device: torch.device
    ) -> None:
        self._config, self._data, self._noise, self._views, self._device = config, data, noise, views, device
        # On a CPU, further threads would take their cores from the model.
        self._pool = ThreadPoolExecutor(STEPS_AHEAD if device.type == "cuda" else 1, "loader")
        self._reading: dict[BatchRequest, Future[tuple[HostBatch, list[Augmentation]]]] = {}

    def load(self, requests: Sequence[BatchRequest], upcoming: Sequence[BatchRequest] = ()) -> list[Batch]:
        """Returns the batches of `requests`, and starts reading those that are `upcoming`."""
        reading = {
            request: self._reading.get(request) or self._pool.submit(self._read_and_draw, request)
            for request in (*requests, *upcoming)
        }
        self._reading = {request: reading[request] for request in upcoming}
        return [self.finish(*reading[request].result()) for request in requests]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def read(self, request: BatchRequest) -> HostBatch:
        """Reads a batch's features, mixes noise in, and pads them."""
        data, matrices = self._data, [load_features(self._data.example(row)) for row in request.rows]
        views = [matrices]
        if noise := self._noise:
            views = [list(map(noise, matrices, seeds)) for seeds in self._seeds(request)]
        padded = [pad_features(view, request.width) for view in views]
        features = [devices.pinned(view, self._device) for view, _ in padded]
        ids, targets = list(map(data.id, request.rows)), list(map(data.target, request.rows))
        return HostBatch(request, ids, targets, padded[0][1], features)

    def draw(self, batch: HostBatch) -> list[Augmentation]:
        """Draws an augmentation for each view."""
        front_end, lengths, width = self._data.front_end, batch.lengths.tolist(), batch.views[0].size(1)
        return [
            front_end.draw_augmentation(self._config.augment, lengths, width, seeds)
            for seeds in self._seeds(batch.request)
        ]

    def finish(self, batch: HostBatch, augmentations: Sequence[Augmentation]) -> Batch:
        """Moves a batch to the device, and augments it there."""
        lengths, *views = (
            devices.to_device(tensor, self._device) for tensor in (batch.lengths, *batch.views)
        )
        augmented = tuple(augment(views[n % len(views)], lengths) for n, augment in enumerate(augmentations))
        entropy = [self._config.train.seed, *batch.request.position]
        dropout_seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        has_fixed_shape = batch.request.width is not None
        return Batch(batch.ids, augmented, batch.lengths, batch.targets, dropout_seed, has_fixed_shape)

    def _read_and_draw(self, request: BatchRequest) -> tuple[HostBatch, list[Augmentation]]:
        batch = self.read(request)
        return batch, self.draw(batch)

    def _seeds(self, request: BatchRequest) -> list[list[tuple[int, ...]]]:
        """Returns a seed for each view and utterance."""
        first: list[tuple[int, ...]] = [
            (self._config.train.seed, request.position.epoch, row) for row in request.rows
        ]
        return [first, *([(*seed, view) for seed in first] for view in range(1, self._views))]
