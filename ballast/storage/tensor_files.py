"""Reads and writes safetensors files one tensor at a time.

The library's own functions hold two or three copies of a whole file in memory, or map it, and its writer
hides the system's error. A test checks that both write the same bytes.

A file may name a *base* in its metadata: another file, in its folder or above it, with the tensors that it
leaves out. That is how many files share the weights that are frozen.
"""

import hashlib
import json
import math
import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ballast.errors import InputError
from ballast.storage.array_files import METADATA, header_of
from ballast.storage.files import replace_file

# In the order in which the library lays them out, which keeps every tensor aligned.
_TYPE_NAMES = {
    getattr(torch, ours): theirs
    for ours, theirs in (
        pair.split(":")
        for pair in [
            *("uint64:U64", "int64:I64", "float64:F64", "complex64:C64", "float32:F32", "uint32:U32"),
            *("int32:I32", "bfloat16:BF16", "float16:F16", "uint16:U16", "int16:I16"),
            *("float8_e4m3fn:F8_E4M3", "float8_e5m2:F8_E5M2", "int8:I8", "uint8:U8", "bool:BOOL"),
        ]
    )
    if hasattr(torch, ours)
}
_TYPES = {name: dtype for dtype, name in _TYPE_NAMES.items()}


@dataclass(frozen=True)
class Base:
    """The name and the SHA-256 of the file that holds what another leaves out."""

    name: str
    digest: str

    def find_from(self, path: Path) -> Path:
        """Returns where the base of the file `path` is, or raises `InputError`."""
        for folder in path.absolute().parents:
            if (folder / self.name).is_file():
                return folder / self.name
        raise InputError(f"{path} needs {self.name} in a folder above it; restore that from a copy.")


class TensorFile(Mapping[str, Tensor]):
    """The tensors of a file and of its base. Each is read when it is asked for, and is the caller's own."""

    def __init__(self, path: Path, with_base: bool = True) -> None:
        self._path, self._file = path, path.open("rb")
        weakref.finalize(self, self._file.close)
        try:
            self._read_header()
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise self._damage(str(error)) from None
        self.shapes: dict[str, list[int]] = {name: shape for name, (_, shape, _) in self._entries.items()}
        self._rest: Mapping[str, Tensor] = {}
        if self.base and with_base:
            self._rest = rest = TensorFile(self.base.find_from(path), with_base=False)
            self.shapes = rest.shapes | self.shapes

    @property
    def own_names(self) -> list[str]:
        """The names of the tensors that do not come from the base."""
        return list(self._entries)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._entries:
            return self._rest[name]
        dtype, shape, offset = self._entries[name]
        tensor = torch.empty(shape, dtype=dtype)
        self._file.seek(offset)
        if self._file.readinto(bytes_of(tensor)) != size_of(tensor):
            raise self._damage(f"it ends within {name}")
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def _read_header(self) -> None:
        file_size = os.fstat(self._file.fileno()).st_size
        length = int.from_bytes(self._file.read(8), "little")
        if 8 + length > file_size:
            raise ValueError("it has no whole header")
        header, position = json.loads(self._file.read(length)), 0
        metadata = header.pop(METADATA, None) or {}
        self.base = Base(Path(metadata["base"]).name, metadata["digest"]) if "base" in metadata else None
        self._entries: dict[str, tuple[torch.dtype, list[int], int]] = {}
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            dtype, shape = _TYPES[entry["dtype"]], entry["shape"]
            end = position + math.prod(shape) * torch.empty(0, dtype=dtype).element_size()
            if entry["data_offsets"] != [position, end] or not all(type(n) is int and n >= 0 for n in shape):
                raise ValueError(f"{name} does not fill its place")
            self._entries[name], position = (dtype, shape, 8 + length + position), end
        if 8 + length + position != file_size:
            raise ValueError("its size is not what its header says")

    def _damage(self, what: str) -> InputError:
        return InputError(f"{self._path} is damaged ({what}); restore it from a copy, or train again.")


def write_tensor_file(path: Path, tensors: Mapping[str, Tensor], base: Base | None = None) -> None:
    """Writes a file atomically, and copies no tensor that lies on the host in one piece."""
    with replace_file(path) as file:
        for piece in _pieces(tensors, base):
            file.write(piece)


def tensor_file_digest(tensors: Mapping[str, Tensor], base: Base | None = None) -> str:
    """Returns the SHA-256 of the file that `write_tensor_file` would write."""
    digest = hashlib.sha256()
    for piece in _pieces(tensors, base):
        digest.update(piece)
    return digest.hexdigest()


def size_of(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def bytes_of(tensor: Tensor) -> memoryview:
    """Returns a tensor's bytes, which are its own memory if it lies on the host in one piece."""
    if not tensor.numel():
        return memoryview(bytearray())
    flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().data


def _pieces(tensors: Mapping[str, Tensor], base: Base | None) -> Iterator[bytes | memoryview]:
    """Yields a file's content. Tensors on a GPU come to the host one at a time."""
    ranks = {dtype: rank for rank, dtype in enumerate(_TYPE_NAMES)}
    layout = sorted((ranks[t.dtype], name, t.dtype, t.shape, size_of(t)) for name, t in tensors.items())
    entries = ((name, _TYPE_NAMES[dtype], shape, size) for _, name, dtype, shape, size in layout)
    yield header_of(entries, {"base": base.name, "digest": base.digest} if base else {})
    for _, name, *_ in layout:
        yield bytes_of(tensors[name])
