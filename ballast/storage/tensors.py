"""Saves, loads and hashes sets of named tensors, and checks that they are still finite."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ballast.errors import InputError
from ballast.storage.files import write_bytes


def copy_to_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> str:
    """Writes the tensors as a safetensors file, and returns the file's SHA-256."""
    content = save(copy_to_host(tensors))  # the copies untie tied weights, which safetensors refuses
    write_bytes(path, content)
    return hashlib.sha256(content).hexdigest()


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load(path.read_bytes())
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}); restore it from a copy, or train again.") from None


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
