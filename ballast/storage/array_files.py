"""The header of a safetensors file, and a writer of numpy arrays that needs neither torch nor a copy."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ballast.storage.files import replace_file

METADATA = "__metadata__"


def header_of(layout: Iterable[tuple[str, str, Sequence[int], int]], metadata: Mapping[str, str]) -> bytes:
    """Returns all that precedes the tensors, given the name, type, shape and bytes of each in turn."""
    header: dict[str, object] = {METADATA: metadata} if metadata else {}
    position = 0
    for name, dtype, shape, size in layout:
        offsets, position = [position, position + size], position + size
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def write_array_file(path: Path, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> None:
    """Writes contiguous arrays of integers or floats atomically."""
    widest_first = sorted(arrays.items(), key=lambda item: -item[1].itemsize)  # which keeps all aligned
    layout = [
        (name, f"{a.dtype.kind.upper()}{8 * a.itemsize}", a.shape, a.nbytes) for name, a in widest_first
    ]
    with replace_file(path) as file:
        file.write(header_of(layout, metadata))
        file.writelines(array.data for _, array in widest_first)
