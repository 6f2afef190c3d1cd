"""The interface of a criterion, as the trainer, the audit and the dev check use it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from ballast.criteria.frames import Target


class Criterion(ABC):
    """A sequence loss, with the rules for decoding its outputs and for the frames that a target needs.

    A target is a list of token ids, of which 0 is never used and 1 is <unk>.

    Only the loss may need the device or k2: the static methods also serve where neither is at hand.
    """

    backend = "torch"  # the library that computes the loss

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @property
    def title(self) -> str:
        """The name of the loss in messages."""
        return f"the {type(self).__name__} loss"

    @abstractmethod
    def __call__(self, logits: Tensor, lengths: Tensor, targets: Sequence[Target]) -> Tensor:
        """Returns the fp32 loss of each utterance, (B,), for logits (B, T, V).

        `lengths` (B,) is on the CPU, and need not be sorted.

        The loss is infinite where the target needs more frames than there are, and NaN where the logits are.
        """

    @staticmethod
    @abstractmethod
    def min_frames(target: Target) -> int:
        """Returns the fewest frames for which the loss of `target` is finite."""

    @staticmethod
    @abstractmethod
    def best_path(logits: Tensor, lengths: Tensor) -> list[list[int]]:
        """Returns the tokens of each utterance's best path."""

    @staticmethod
    def output_size(vocab_size: int) -> int:
        """Returns the number of scores in a frame. The model is built with this as its `vocab_size`."""
        return vocab_size

    @staticmethod
    def emitting_frames(logits: Tensor, lengths: Tensor) -> Tensor | None:
        """Returns how many frames emit a token, as a scalar, for the guard against collapse.

        Returning None turns that guard off. Here `lengths` is on the device of `logits`.
        """
        return None

    @staticmethod
    def emissions(logits: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor] | None:
        """Returns the best path frame by frame, as tokens (B, T) and confidences (B, T).

        The first has a token where one begins, and 0 elsewhere. The second is the probability of the last
        token that has begun, as far as that frame can tell. Only the basecalling of whole reads needs this
        method.
        """
        return None
