"""The mean and spread of each feature bin, stored as Kaldi's global CMVN statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import kaldiio
import numpy as np

from ballast.data.corpus.matrices import read_matrix
from ballast.data.features.feature_set import Example, OnTheFly, load_features
from ballast.storage.files import open_to_write

_FILE = "cmvn.mat"
_ON_THE_FLY_SAMPLE = 5000
_VARIANCE_FLOOR = 1e-4  # a constant bin would otherwise divide by zero


@dataclass(frozen=True)
class FeatureStatistics:
    """The mean and standard deviation of each feature bin over the training set."""

    mean: np.ndarray  # (F,)
    std: np.ndarray  # (F,)


def write_statistics(folder: Path, examples: Sequence[Example], dim: int) -> None:
    """Accumulates global CMVN statistics over `examples`, and writes them to cmvn.mat in `folder`."""
    sums = np.zeros((2, dim + 1))  # Kaldi's layout: [sums, frames] over [sums of squares, 0]
    if isinstance(examples[0].location, OnTheFly):  # a sample saves computing them all
        examples = examples[:: 1 + len(examples) // _ON_THE_FLY_SAMPLE]
    for example in examples:
        features = load_features(example).astype(np.float64)
        sums[0, :-1] += np.einsum("tf->f", features)  # several times as fast as `sum`
        sums[1, :-1] += np.einsum("tf,tf->f", features, features)
        sums[0, -1] += len(features)
    with open_to_write(folder / _FILE) as file:
        kaldiio.save_mat(file, sums)


def read_statistics(folder: Path) -> FeatureStatistics:
    sums = read_matrix(str(folder / _FILE))
    mean, mean_square = sums[:, :-1] / sums[0, -1]
    return FeatureStatistics(mean, np.sqrt(np.maximum(mean_square - mean**2, _VARIANCE_FLOOR)))
