"""Writes the tensor files of one step, so that those with the same content share their space on disk."""

import os
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from ballast.storage.files import finished, unfinished
from ballast.storage.tensor_files import Base, tensor_file_digest, write_tensor_file


class StepFiles:
    """The files written for one step, with their digests.

    A snapshot, a restore point and a checkpoint of one step usually hold the same tensors, but not if the run
    was rolled back in between.
    """

    def __init__(self, base: Base | None = None) -> None:
        self._base = base
        self._digests: dict[Path, str] = {}

    def write_weights(self, path: Path, weights: Mapping[str, Tensor]) -> str:
        """Writes the weights that the base lacks, and returns the file's SHA-256."""
        return self.write(path, weights, self._base)

    def write(self, path: Path, tensors: Mapping[str, Tensor], base: Base | None = None) -> str:
        """Writes a file, or links it to its twin, and returns its SHA-256."""
        # The digest is of what was meant to be written, so that it also catches a write that went wrong.
        digest = tensor_file_digest(tensors, base)
        twin = next((other for other, known in self._digests.items() if known == digest), None)
        if not (twin and twin != path and link_file(twin, path)):
            write_tensor_file(path, tensors, base)
        self._digests[finished(path)] = digest  # where it will be once its folder is whole
        return digest


def link_file(source: Path, path: Path) -> bool:
    """Makes `path` another name of `source`. Returns False if that cannot be, as on some file systems."""
    try:
        unfinished(path).unlink(missing_ok=True)
        os.link(source, unfinished(path))
    except OSError:
        return False
    unfinished(path).replace(path)
    return True
