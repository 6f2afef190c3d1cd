"""What the trainer, the audit and the dev check ask of a criterion."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from ballast.criteria.frames import Target


class Criterion(ABC):
    """A target is a list of token numbers, of which 0 is never used and 1 is <unk>.

    Only the loss may need the device or k2: the static methods also serve where neither is at hand.
    """

    backend = "torch"  # the library that computes the loss

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    def title(self) -> str:
        return f"the {type(self).__name__} loss"

    @abstractmethod
    def __call__(self, logits: Tensor, lengths: Tensor, targets: Sequence[Target]) -> Tensor:
        """logits (B, T, V), lengths (B,) on the CPU in any order -> the fp32 loss of each utterance, (B,).

        The loss is infinite where the target needs more frames than there are, and NaN where the logits are.
        """

    @staticmethod
    @abstractmethod
    def min_frames(target: Target) -> int:
        """The fewest frames for which the loss is finite."""

    @staticmethod
    @abstractmethod
    def best_path(logits: Tensor, lengths: Tensor) -> list[list[int]]:
        """The tokens of each utterance's best path."""

    @staticmethod
    def output_size(vocab_size: int) -> int:
        """How many scores a frame has. The model is built with this as its `vocab_size`."""
        return vocab_size

    @staticmethod
    def emitting_frames(logits: Tensor, lengths: Tensor) -> Tensor | None:
        """How many frames emit a token, as a scalar, for the guard against collapse. None leaves that off.

        Here `lengths` is on the device of `logits`.
        """
        return None

    @staticmethod
    def emissions(logits: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor] | None:
        """The best path frame by frame, which only the calling of whole reads needs. Both are (B, T).

        The first has a token where one begins, and else 0. The second is the probability of the last token
        that has begun, as far as that frame can tell.
        """
        return None
