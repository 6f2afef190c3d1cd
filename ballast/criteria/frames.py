"""Targets, and the fewest frames that one needs. Apart from the losses, so an audit need not import torch."""

from collections.abc import Sequence
from operator import eq

Target = Sequence[int]


def ctc_min_frames(target: Target) -> int:
    """A frame per token, a blank between equal neighbours, and never no frame at all."""
    return max(1, len(target) + sum(map(eq, target, target[1:])))


def check_labels(targets: Sequence[Target], vocab_size: int) -> None:
    if any(min(target) < 1 or max(target) >= vocab_size for target in targets if target):
        raise ValueError(f"labels must lie between 1 and {vocab_size - 1}")


def count_tokens(targets: Sequence[Target]) -> int:
    """Returns what a loss per token is divided by.

    An empty target counts as one, so that it has a loss too.
    """
    return sum(max(1, len(target)) for target in targets)
