"""The checksums of a Kaldi archive's entries, which Ballast keeps in a file beside each that it writes."""

import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ballast.storage.files import FORMAT_VERSIONS, NewerFormat, write_bytes

_ENTRY_START = re.compile(rb"[^\0 ]+ \0B(FM \x04....\x04|CM[23]? )", re.DOTALL)
_ZEROED = bytes(64)


class Damaged(Exception):
    """The bytes of an archive, or of its checksums, are not those that were written."""


@dataclass(frozen=True)
class Checksums:
    """The CRC-32 of each entry of an archive. An entry is a key and its matrix, and they fill the file."""

    edges: np.ndarray  # (entries + 1,): the byte at which each starts, and the file's size
    sums: np.ndarray  # (entries,)

    @classmethod
    def of(cls, edges: Sequence[int], sums: Sequence[int]) -> "Checksums":
        return cls(np.array(edges, np.int64), np.array(sums, np.uint32))

    def save(self, archive: Path) -> None:
        version = np.array([FORMAT_VERSIONS["checksums"]])
        write_bytes(checksums_file(archive), save({"version": version, **vars(self)}))

    def read_from(self, file: IO[bytes], offset: int) -> bytes:
        """Returns the bytes from `offset` to the end of its entry, once the entry has been checked."""
        entry = int(self.edges.searchsorted(offset, "right")) - 1
        if not 0 <= entry < len(self.sums):
            raise Damaged
        start, end = self.edges[entry : entry + 2].tolist()
        file.seek(start)
        key, rest = file.read(offset - start), file.read(end - offset)
        if zlib.crc32(rest, zlib.crc32(key)) != self.sums[entry]:
            raise Damaged
        return rest


def checksums_file(archive: Path) -> Path:
    return archive.with_name(f"{archive.name}.crc")


def checksums_for(archive: Path, file: IO[bytes]) -> Checksums | None:
    """Returns the checksums of the archive that is open as `file`, or None if it has none."""
    status = os.fstat(file.fileno())
    return _load(archive, (status.st_ino, status.st_size, status.st_ctime_ns))


def is_sound(archive: Path) -> bool:
    """Reads a whole archive, and returns whether it has checksums and agrees with them."""
    with archive.open("rb") as file:
        try:
            if (checksums := _read(archive)) is None:
                return False
            for start in checksums.edges[:-1].tolist():
                checksums.read_from(file, start)
        except Damaged:
            return False
    return True


def adopt(archive: Path, starts: Sequence[int]) -> bool:
    """Writes the checksums of an archive from before there were any, whose entries start at those bytes.

    There is nothing to compare it with, so it returns False, and writes none, on any sign of zeroed bytes.
    """
    edges, sums = [*starts, archive.stat().st_size], []
    with archive.open("rb") as file:
        for start, end in pairwise(edges):
            entry = file.read(end - start)
            if _ZEROED in entry or not _ENTRY_START.match(entry):
                return False
            sums.append(zlib.crc32(entry))
    Checksums.of(edges, sums).save(archive)
    return True


@cache
def _load(archive: Path, _identity: tuple[int, ...]) -> Checksums | None:
    return _read(archive)


def _read(archive: Path) -> Checksums | None:
    path = checksums_file(archive)
    try:
        arrays = load(path.read_bytes())
        if arrays["version"][0] > FORMAT_VERSIONS["checksums"]:
            raise NewerFormat(f"{path} is from a newer Ballast; upgrade Ballast.")
        return Checksums(arrays["edges"], arrays["sums"])
    except FileNotFoundError:
        archive.stat()  # raises if the whole folder has just gone away, so that None is not remembered
        return None
    except (SafetensorError, KeyError):
        raise Damaged from None
