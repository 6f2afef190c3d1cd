"""Padded batches of features."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def pad_features(matrices: Sequence[np.ndarray], width: int | None = None) -> tuple[Tensor, Tensor]:
    """Returns features (B, T, F) and lengths (B,). T is `width`, or else the longest length."""
    lengths = [len(matrix) for matrix in matrices]
    padded = np.zeros((len(matrices), width or max(lengths), matrices[0].shape[1]), dtype=np.float32)
    for row, matrix in zip(padded, matrices, strict=True):
        row[: len(matrix)] = matrix
    return torch.from_numpy(padded), torch.tensor(lengths)
