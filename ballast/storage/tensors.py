"""Saves, loads and hashes sets of named tensors, and checks that they are still finite."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from ballast.storage.tensor_files import TensorFile, size_of, write_tensor_file


def copy_to_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def total_size(tensors: Mapping[str, Tensor]) -> int:
    return sum(map(size_of, tensors.values()))


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Writes the tensors as a safetensors file, atomically and without copying them."""
    write_tensor_file(path, tensors)


def load_tensors(path: Path) -> dict[str, Tensor]:
    """Reads a safetensors file whole, with its base if it has one. `TensorFile` reads one on demand."""
    return dict(TensorFile(path))


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    """Returns a SHA-256 of the tensors' values as fp32, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].float().numpy().tobytes())
    return digest.hexdigest()


def flatten_floats(tensors: Iterable[Tensor], device: torch.device) -> Tensor:
    """Returns a copy of the floating-point tensors, concatenated into one vector."""
    pieces = [tensor.detach().reshape(-1) for tensor in tensors if tensor.is_floating_point()]
    return torch.cat(pieces) if pieces else torch.zeros(0, device=device)


def turned_non_finite(before: Tensor, after: Tensor) -> Tensor:
    """Returns, as a boolean scalar, whether any value is finite in `before` and not in `after`.

    Values that never were finite, such as those of a stored attention mask, do not count.
    """
    return (before.isfinite() & ~after.isfinite()).any()
