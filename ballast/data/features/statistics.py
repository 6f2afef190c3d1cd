"""The mean and spread of each feature bin, stored as Kaldi's global CMVN statistics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import kaldiio
import numpy as np

from ballast.data.corpus.matrices import read_matrix
from ballast.data.features.feature_set import Example, load_features
from ballast.data.features.index import Index
from ballast.storage.files import open_to_write

_FILE = "cmvn.mat"
_ON_THE_FLY_SAMPLE = 5000
_VARIANCE_FLOOR = 1e-4  # a constant bin would otherwise divide by zero


@dataclass(frozen=True)
class FeatureStatistics:
    """The mean and standard deviation of each feature bin over the training set."""

    mean: np.ndarray  # (F,)
    std: np.ndarray  # (F,)


def write_statistics(folder: Path, examples: Iterable[Example], dim: int) -> None:
    """Accumulates global CMVN statistics over `examples`, and writes them to cmvn.mat in `folder`."""
    sums = np.zeros((2, dim + 1))  # Kaldi's layout: [sums, frames] over [sums of squares, 0]
    for example in examples:
        features = load_features(example).astype(np.float64)
        sums[0, :-1] += np.einsum("tf->f", features)  # several times as fast as `sum`
        sums[1, :-1] += np.einsum("tf,tf->f", features, features)
        sums[0, -1] += len(features)
    _write_sums(folder, sums)


def sample_for_statistics(index: Index) -> Iterator[Example]:
    """Yields examples from all over a set whose features are not stored, to save computing them all."""
    return map(index.example, range(0, len(index), 1 + len(index) // _ON_THE_FLY_SAMPLE))


def join_statistics(parts: Iterable[Path], folder: Path) -> None:
    """Writes the statistics of all the data directories `parts` together."""
    _write_sums(folder, np.sum([read_matrix(str(part / _FILE)) for part in parts], axis=0))


def read_statistics(folder: Path) -> FeatureStatistics:
    sums = read_matrix(str(folder / _FILE))
    mean, mean_square = sums[:, :-1] / sums[0, -1]
    return FeatureStatistics(mean, np.sqrt(np.maximum(mean_square - mean**2, _VARIANCE_FLOOR)))


def _write_sums(folder: Path, sums: np.ndarray) -> None:
    with open_to_write(folder / _FILE) as file:
        kaldiio.save_mat(file, sums)
