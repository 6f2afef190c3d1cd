"""Targets, and the fewest frames that one needs.

These are kept apart from the losses so that an audit need not import torch.
"""

from collections.abc import Sequence
from operator import eq

Target = Sequence[int]


def ctc_min_frames(target: Target) -> int:
    """Returns the frames that CTC needs: one per token, one between equal neighbours, and at least one."""
    return max(1, len(target) + sum(map(eq, target, target[1:])))


def check_labels(targets: Sequence[Target], vocab_size: int) -> None:
    """Raises `ValueError` if a target holds blank or an id outside the vocabulary."""
    if any(min(target) < 1 or max(target) >= vocab_size for target in targets if target):
        raise ValueError(f"labels must lie between 1 and {vocab_size - 1}")


def count_tokens(targets: Sequence[Target]) -> int:
    """Returns the number of tokens in the targets, by which a per-token loss is divided.

    An empty target counts as one, so that it has a loss too.
    """
    return sum(max(1, len(target)) for target in targets)
