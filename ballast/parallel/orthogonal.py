"""Newton-Schulz iteration, which both the averaging of models and the Muon optimizer use."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

Quintic = tuple[float, float, float]  # the weights of a singular value's first, third and fifth power
# Numbers in a stack. The iteration takes about six copies of them, which a CPU wants in its cache.
_GPU_STACK, _CPU_STACK = 1 << 23, 1 << 17


def stackable(tensors: Sequence[Tensor]) -> Iterator[list[int]]:
    """Yields the places of the tensors, in groups that can be stacked and orthogonalised at once.

    One by one, a deep model would launch thousands of kernels.
    """
    alike = defaultdict(list)
    for place, tensor in enumerate(tensors):
        alike[tensor.shape, tensor.dtype, tensor.device].append(place)
    for (shape, _, device), places in alike.items():
        at_once = max(1, (_CPU_STACK if device.type == "cpu" else _GPU_STACK) // max(1, shape.numel()))
        yield from (places[start : start + at_once] for start in range(0, len(places), at_once))


def norms_of(matrices: Tensor) -> Tensor:
    """Returns the Frobenius norms (N, 1, 1) of matrices (N, rows, columns)."""
    return torch.linalg.matrix_norm(matrices, keepdim=True)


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
