"""Consistency regularisation between two views of an utterance: the CR-CTC of Yao et al. (2024)."""

import torch
from torch import Tensor

from ballast.train.optim.terms.base import Forward, Term


class Consistency(Term):
    """The divergence between the outputs for two views, which differ in their masks and dropout."""

    views = 2

    def __call__(self, forward: Forward) -> Tensor:
        first, second, *_ = forward.by_view(forward.logits)
        return disagreement(first, second, forward.by_view(forward.lengths)[0])


def disagreement(first: Tensor, second: Tensor, lengths: Tensor) -> Tensor:
    """Returns the KL divergence (B,) between two views' logits (B, T, V), summed over `lengths` frames.

    It is the mean of both directions. Each view learns from the other as from a fixed teacher.
    """
    is_padding = torch.arange(first.size(1), device=first.device) >= lengths.to(first.device)[:, None]
    one, other = (
        logits.float().masked_fill(is_padding[:, :, None], 0).log_softmax(-1) for logits in (first, second)
    )
    return (_divergence(one.detach(), other) + _divergence(other.detach(), one)).sum(dim=(1, 2)) / 2


def _divergence(teacher: Tensor, student: Tensor) -> Tensor:
    return teacher.exp() * (teacher - student)
