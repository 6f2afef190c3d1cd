"""The fewest frames that a target needs. Apart from the losses, so that an audit need not import torch."""

from collections.abc import Sequence
from itertools import pairwise

Target = Sequence[int]


def ctc_min_frames(target: Target) -> int:
    """A frame per token, a blank between equal neighbours, and never no frame at all."""
    return max(1, len(target) + sum(left == right for left, right in pairwise(target)))
