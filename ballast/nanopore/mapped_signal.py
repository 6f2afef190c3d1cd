"""Taiyaki's mapped-signal HDF5 files, version 8, with a group for each read or for each batch of reads."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ballast.errors import InputError
from ballast.nanopore.extra import import_extra
from ballast.nanopore.reads import DamagedRead, Read
from ballast.storage.files import unfinished, writing

VERSION = 8
_ARRAYS = {"Dacs": np.int16, "Ref_to_signal": np.int32, "Reference": np.int16}
_NUMBERS = ("offset", "range", "digitisation", "shift_frompA", "scale_frompA")
_SIMULATED = "simulated"  # Ballast's own attribute, which Taiyaki passes over
_SUFFIXES = (".hdf5", ".h5")
# What h5py raises for a part that is missing, corrupt, or not of the kind that was asked for.
_UNREADABLE = (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError, IndexError)


def list_read_files(source: Path) -> list[Path]:
    """Returns the HDF5 files in the folder `source`, or `source` itself if it is a file."""
    if not source.is_dir():
        return [source]
    if files := sorted(path for path in source.iterdir() if path.suffix.lower() in _SUFFIXES):
        return files
    raise InputError(f"{source} holds no {' or '.join(_SUFFIXES)} file; name a mapped-signal file.")


@contextmanager
def open_reads(path: Path) -> Iterator["ReadFile"]:
    """Opens a mapped-signal file, or raises `InputError` if it is damaged or of another kind."""
    h5py = import_extra("h5py")
    path.open("rb").close()  # Python's errors for a file that cannot be opened are plainer than h5py's
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not an HDF5 file; name one from Taiyaki's prepare_mapped_reads.py.")
    with _damage_to(path):
        file = h5py.File(path, "r")
    with file:
        with _damage_to(path):
            reads = ReadFile(path, file)
        yield reads


class ReadFile:
    """An open mapped-signal file, in either the per-read or the batched layout.

    It holds one read in memory at a time. Modified bases count as their canonical ones.
    """

    def __init__(self, path: Path, file: Any) -> None:
        self._file = file
        if "version" not in file.attrs or not ("Reads" in file or "Batches" in file):
            raise InputError(
                f"{path} is HDF5, but not a mapped-signal file, which has a version and Reads or Batches; "
                "make one with Taiyaki's prepare_mapped_reads.py."
            )
        if (version := file.attrs["version"]) != VERSION:
            raise InputError(
                f"{path} has format version {version}; make it again with Taiyaki 5, as version 8."
            )
        letters = _text(file.attrs["collapse_alphabet"])
        if not (letters.isascii() and letters.isalpha()):
            raise InputError(f"{path} has the alphabet '{letters}'; it should be letters, such as ACGT.")
        self._letters = np.frombuffer(letters.encode(), np.uint8)
        self.has_modified_bases = _text(file.attrs["alphabet"]) != letters
        self.simulated = _SIMULATED in file.attrs
        self._places: dict[str, tuple[str, int]] = {}  # of batched reads: the batch, and the place in it
        self._batch = lru_cache(maxsize=1)(self._open_batch)
        if "Batches" in file:
            self.ids = []
            for batch, group in file["Batches"].items():
                ids = [_text(name) for name in group["read_id"][()]]
                self._places |= {name: (batch, index) for index, name in enumerate(ids)}
                self.ids += ids
        else:
            self.ids = [_text(name) for name in file["Reads"]]
        if not self.ids:
            raise InputError(f"{path} holds no reads; name another file.")

    def read(self, name: str) -> Read:
        """Returns a read with its scaled signal and its mapped bases, or raises `DamagedRead`."""
        reference = self._array(name, "Reference")
        if not 0 <= reference.min() <= reference.max() < len(self._letters):
            raise DamagedRead(
                f"its Reference has values outside the alphabet of {len(self._letters)} letters"
            )
        bases = self._letters[reference].tobytes().decode()
        try:
            signal, starts = self.signal(name), self._array(name, "Ref_to_signal").astype(np.int64)
            first, last = _mapped_bases(starts, len(bases), len(signal))
        except DamagedRead as damage:
            raise DamagedRead(str(damage), bases) from None
        return Read(name, signal, bases[first:last], starts[first : last + 1])

    def signal(self, name: str) -> np.ndarray:
        """Returns a read's whole signal, scaled as the file says, or raises `DamagedRead`."""
        dacs = self._array(name, "Dacs")
        if dacs.min() == dacs.max():
            raise DamagedRead(f"all {len(dacs)} samples are {dacs[0]}")
        offset, span, levels, shift, scale = (self._number(name, key) for key in _NUMBERS)
        if min(span, levels, scale) <= 0:
            raise DamagedRead("its range, digitisation and scale_frompA are not all positive")
        with np.errstate(over="ignore"):
            signal = (((dacs + offset) * span / levels - shift) / scale).astype(np.float32)
        if not np.isfinite(signal).all():
            raise DamagedRead("its scaled signal is not finite")
        return signal

    def _array(self, name: str, key: str) -> np.ndarray:
        with _damage_in(key):
            if name in self._places:
                batch, index = self._places[name]
                dataset, ends = self._batch(batch)[key]
                if ends[-1] != len(dataset):
                    raise DamagedRead(f"{key}_lengths of its batch do not add up to the length of {key}")
                values = dataset[ends[index] : ends[index + 1]]
            else:
                values = np.asarray(self._file["Reads"][name][key][()])
        if values.ndim != 1 or not len(values) or values.dtype.kind not in "iu":
            raise DamagedRead(f"its {key} is not a list of whole numbers ({values.dtype}, {values.shape})")
        return values

    def _number(self, name: str, key: str) -> float:
        with _damage_in(key):
            if name in self._places:
                batch, index = self._places[name]
                value = float(self._batch(batch)[key][index])
            else:
                value = float(self._file["Reads"][name].attrs[key])
        if not math.isfinite(value):
            raise DamagedRead(f"its {key} is {value}")
        return value

    def _open_batch(self, batch: str) -> dict[str, Any]:
        """Returns the datasets of a batch by name, each array with the offsets of its reads.

        The datasets stay open, so that the blocks which they have decompressed serve the next read too.
        """
        group = self._file["Batches"][batch]
        parts = {key: group[key] for key in _NUMBERS if key in group}
        for key in _ARRAYS:
            if key in group and f"{key}_lengths" in group:
                parts[key] = group[key], np.cumsum([0, *group[f"{key}_lengths"][()].tolist()])
        return parts


def write_reads(path: Path, reads: Iterable[Mapping[str, Any]], alphabet: str, simulated: str) -> None:
    """Writes reads as a mapped-signal file, with a group for each read.

    Each read has the format's own fields. `simulated` says how they were made.
    """
    with writing(path), import_extra("h5py").File(unfinished(path), "w") as file:
        letters = {"alphabet": alphabet, "collapse_alphabet": alphabet, "mod_long_names": ""}
        file.attrs.update({"version": VERSION, **letters, _SIMULATED: simulated})
        for read in reads:
            group = file.create_group(f"Reads/{read['read_id']}")
            group.attrs.update({"read_id": read["read_id"]} | {key: float(read[key]) for key in _NUMBERS})
            for key, kind in _ARRAYS.items():
                group.create_dataset(key, data=read[key].astype(kind))
    unfinished(path).replace(path)


def _mapped_bases(starts: np.ndarray, bases: int, samples: int) -> tuple[int, int]:
    """Checks Ref_to_signal, and returns the range (first, end) of the bases that are mapped to the signal.

    Bases before the signal start at -1, and those after it at one past its end.
    """
    if len(starts) != bases + 1:
        raise DamagedRead(f"its Ref_to_signal has {len(starts)} entries for {bases} bases, not {bases + 1}")
    if (np.diff(starts) < 0).any():
        raise DamagedRead("its Ref_to_signal goes backwards")
    if starts[0] < -1 or starts[-1] > samples + 1:
        raise DamagedRead(f"its Ref_to_signal points outside its {samples} samples")
    first, last = int(np.searchsorted(starts, 0)), int(np.searchsorted(starts, samples, "right")) - 1
    if first >= last or starts[first] == starts[last]:
        raise DamagedRead("none of its bases is mapped to the signal")
    return first, last


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@contextmanager
def _damage_to(path: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is damaged ({' '.join(str(error).split())}); copy or make it again."
        ) from None


@contextmanager
def _damage_in(key: str) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise DamagedRead(
            f"its {key} {'is missing' if isinstance(error, KeyError) else 'cannot be read'}"
        ) from None
