"""A training batch, as the model gets it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Padded and augmented features, with their targets."""

    ids: list[str]
    views: tuple[Tensor, ...]  # (B, T, F) each: the same features, each with other noise and masks
    lengths: Tensor  # (B,), always on the host
    targets: list[list[int]]
    seed: int  # of its dropout
    has_fixed_shape: bool = False  # whether it has one of the few shapes that are compiled

    def __len__(self) -> int:
        return len(self.ids)

    def to(self, device: torch.device) -> "Batch":
        return replace(self, views=tuple(view.to(device) for view in self.views))

    def select_items(self, rows: Sequence[int]) -> "Batch":
        """Returns a batch of these utterances alone, on which the guards can redo a step."""
        lengths = self.lengths[list(rows)]
        views = tuple(view[list(rows), : int(lengths.max())] for view in self.views)
        ids, targets = [self.ids[row] for row in rows], [self.targets[row] for row in rows]
        return Batch(ids, views, lengths, targets, self.seed)
