"""What a step minimises: the loss per token of its batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ballast.criteria.base import Criterion
from ballast.models.acoustic import AcousticModel
from ballast.system import devices
from ballast.train.optim.terms.consistency import disagreement


@dataclass(frozen=True)
class Batch:
    ids: list[str]
    features: Tensor  # (B, T, F)
    lengths: Tensor  # (B,), always on the host
    targets: list[list[int]]
    seed: int  # of its dropout
    second_view: Tensor | None = None  # the same features, augmented otherwise
    has_fixed_shape: bool = False  # one of the few that are compiled

    def __len__(self) -> int:
        return len(self.ids)

    def to(self, device: torch.device) -> "Batch":
        second = None if self.second_view is None else self.second_view.to(device)
        return replace(self, features=self.features.to(device), second_view=second)

    def select_items(self, rows: Sequence[int]) -> "Batch":
        lengths = self.lengths[list(rows)]
        part = (list(rows), slice(int(lengths.max())))
        second = None if self.second_view is None else self.second_view[part]
        ids, targets = [self.ids[row] for row in rows], [self.targets[row] for row in rows]
        return Batch(ids, self.features[part], lengths, targets, self.seed, second)


def count_tokens(targets: Sequence[Sequence[int]]) -> int:
    """Losses are per token. An empty target counts as one, so that a batch of them has a loss too."""
    return sum(max(1, len(target)) for target in targets)


class Objective:
    """Gives each utterance a loss such that their mean over `batches` is the loss per token."""

    def __init__(
        self, model: AcousticModel, criterion: Criterion, batches: Sequence[Batch], consistency: float
    ) -> None:
        self._model, self._criterion, self._consistency = model, criterion, consistency
        self.ids = [utt for batch in batches for utt in batch.ids]
        self.tokens = sum(count_tokens(batch.targets) for batch in batches)
        self._passed: set[str] = set()  # the first ids of the batches that have had a pass
        self._last: tuple[Tensor, Tensor, int] | None = None  # logits, lengths and tokens

    def __call__(self, batch: Batch) -> Tensor:
        device = batch.features.device
        devices.seed_generators(device, batch.seed)
        views = [batch.features] + ([] if batch.second_view is None else [batch.second_view])
        features, frames = (
            torch.cat(views) if len(views) > 1 else batch.features,
            batch.lengths.repeat(len(views)),
        )
        # Passes that heal a step watch single modules and change the precision, which would compile anew.
        with self._model.compiled(batch.has_fixed_shape and batch.ids[0] not in self._passed):
            self._passed.add(batch.ids[0])
            logits, lengths = self._model(features, devices.to_device(frames, device))
        self._last = logits.detach(), lengths, len(views) * sum(map(len, batch.targets))
        with devices.full_precision(device):
            # Computed again on the host, since reading `lengths` would wait for the device.
            losses = self._criterion(logits, self._model.output_lengths(frames), batch.targets * len(views))
            if len(views) > 1:
                penalty = disagreement(logits[: len(batch)], logits[len(batch) :], lengths[: len(batch)])
                losses = losses.view(2, -1).mean(dim=0) + self._consistency * penalty
            return losses * (len(self.ids) / self.tokens)

    def output(self) -> Tensor | None:
        """Frames that are not blank for each token of the targets, in the last pass."""
        assert self._last, "there has been a pass"
        logits, lengths, tokens = self._last
        emitted = self._criterion.emitting_frames(logits, lengths) if tokens else None
        return None if emitted is None else emitted / tokens
