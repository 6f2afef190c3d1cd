"""The frozen weights of an experiment, which are stored once and are the base of its other weight files."""

import zlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from torch import Tensor

from ballast.storage.files import file_digest
from ballast.storage.tensor_files import Base, TensorFile, bytes_of

FROZEN_FILE = "frozen.safetensors"


class FrozenWeights:
    """Knows which of a model's tensors are still as the experiment's file of frozen weights has them.

    It compares their contents, since a weight without a gradient can change all the same: its group starts
    late, its module updates it by itself, or it is damaged.
    """

    def __init__(self, exp: Path) -> None:
        self._path = path = exp / FROZEN_FILE
        self.tensors: Mapping[str, Tensor] = TensorFile(path) if path.exists() else {}
        self._checksums = {name: _checksum(tensor) for name, tensor in self.tensors.items()}

    @cached_property
    def base(self) -> Base | None:
        """What a file that leaves them out says of them, or None if nothing is frozen."""
        return Base(FROZEN_FILE, file_digest(self._path)) if self.tensors else None

    def unchanged(self, weights: Mapping[str, Tensor]) -> set[str]:
        """Returns the names of the weights that are as the file has them."""
        known = self._checksums
        return {name for name in known if name in weights and _checksum(weights[name]) == known[name]}

    def changed(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns all the other weights, which a file must hold itself."""
        unchanged = self.unchanged(weights)
        return {name: tensor for name, tensor in weights.items() if name not in unchanged}


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(bytes_of(tensor))
