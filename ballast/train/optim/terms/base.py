"""The contract of a loss term."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from ballast.criteria.base import Criterion


@dataclass(frozen=True)
class Forward:
    """The model's outputs for a batch of B utterances. With several views, their rows follow each other."""

    logits: Tensor  # (views x B, T, V)
    lengths: Tensor  # (views x B,), on the device
    host_lengths: Tensor  # the same on the host, since reading `lengths` would wait for the device
    extras: Mapping[str, Tensor]  # what else the model returned, by name
    targets: Sequence[list[int]]  # B of them
    views: int

    def by_view(self, rows: Tensor) -> list[Tensor]:
        """Splits a tensor (views x B, ...) into one (B, ...) for each view."""
        size = len(self.targets)
        return [rows[view * size : (view + 1) * size] for view in range(self.views)]

    def criterion_loss(self, criterion: Criterion, logits: Tensor) -> Tensor:
        """Applies `criterion` to logits (views x B, T, V), and returns the mean over the views, (B,)."""
        losses = criterion(logits, self.host_lengths, list(self.targets) * self.views)
        return losses.view(self.views, -1).mean(dim=0) if self.views > 1 else losses


class Term(ABC):
    """One summand of the training loss. Dev checks use only the criterion."""

    views = 1  # how many differently augmented copies of each utterance it needs, at least

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion

    @abstractmethod
    def __call__(self, forward: Forward) -> Tensor:
        """Returns the fp32 loss of each utterance, (B,), summed over its frames. Autocast is off here."""


class CriterionTerm(Term):
    """The criterion's loss on the model's logits, which every objective starts with."""

    def __call__(self, forward: Forward) -> Tensor:
        return forward.criterion_loss(self.criterion, forward.logits)
