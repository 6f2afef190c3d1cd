"""Newton-Schulz iteration, which both the averaging of models and the Muon optimizer use."""

from collections.abc import Sequence

import torch
from torch import Tensor

Quintic = tuple[float, float, float]  # the weights of a singular value's first, third and fifth power


def orthogonalise(matrices: Tensor, gram: Tensor, steps: Sequence[Quintic]) -> Tensor:
    """Brings the singular values of matrices (N, rows, columns) from at most 1 to near 1.

    They must have no more rows than columns. `gram` is their product with their transposes.
    """
    rows, columns = matrices.shape[1:]
    identity = torch.eye(rows, dtype=matrices.dtype, device=matrices.device)
    # For a wide matrix it is cheaper to follow the Gram matrix alone, and to apply the product at the end.
    is_wide = columns > 2 * rows
    product = identity if is_wide else matrices
    for number, (first, third, fifth) in enumerate(steps, start=1):
        factor = torch.baddbmm(first * identity + third * gram, gram, gram, alpha=fifth)
        product = factor @ product
        if number < len(steps):
            gram = factor @ gram @ factor if is_wide else product @ product.mT
    return product @ matrices if is_wide else product
