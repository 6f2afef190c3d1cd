"""Matrices in Kaldi's archives, plain or compressed."""

import io
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import kaldiio
import numpy as np
from kaldiio.matio import read_matrix_or_vector

from ballast.data.corpus.checksums import Checksums, Damaged, checksums_for
from ballast.errors import InputError
from ballast.storage.files import replace_file

ROWS_PER_SECOND = 100  # assumed, since an archive does not record its frame rate
_LOCATION = re.compile(r"(?P<path>.+?)(?::(?P<offset>\d+))?(?:\[(?P<first>\d+):(?P<last>\d+)\])?")
_OFFSET = re.compile(r":\d+$")
_REMAKE = "make the features again (--stage 2)"


def archive_of(location: str) -> Path:
    """Returns the archive file that an entry of feats.scp points into."""
    return Path(_parse(location)["path"])


def archives_of(locations: Iterable[str]) -> set[Path]:
    """Returns the archive files that these entries of feats.scp point into.

    There can be millions of entries, so only one of each archive is parsed.
    """
    return set(map(archive_of, {_OFFSET.sub(":0", location) for location in locations}))


def read_matrix(location: str) -> np.ndarray:
    """Reads the matrix that an entry of feats.scp points to.

    `location` is a path, then optionally :offset, then optionally [first row:last row].
    If the archive has checksums, a matrix that fails its own is refused.
    """
    parts = _parse(location)
    # Not kaldiio.load_mat, which would run a path that ends in "|", and unpickle what it finds.
    archive, offset = Path(parts["path"]), int(parts["offset"] or 0)
    with archive.open("rb") as file:
        try:
            if checksums := checksums_for(archive, file):
                matrix = read_matrix_or_vector(io.BytesIO(checksums.read_from(file, offset)))
            else:
                file.seek(offset)
                matrix = read_matrix_or_vector(file)
        except Damaged:
            raise InputError(f"{location} is damaged: it fails its checksum; {_REMAKE}.") from None
        except (AssertionError, ValueError, MemoryError, OverflowError, struct.error):
            raise InputError(f"there is no binary Kaldi matrix at {location}; {_REMAKE}.") from None
    return matrix[int(parts["first"]) : int(parts["last"]) + 1] if parts["first"] else matrix


class ArchiveWriter:
    """Appends matrices to an archive, and keeps their checksums."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.edges = [0]
        self.sums: list[int] = []

    def add(self, key: str, matrix: np.ndarray, compression: int | None = None) -> int:
        """Appends a matrix, and returns its offset. `compression` is the number of one of Kaldi's methods."""
        entry, start = io.BytesIO(), self.edges[-1]
        with np.errstate(divide="ignore", invalid="ignore"):  # compression divides by a constant bin's range
            kaldiio.save_ark(entry, {key: matrix}, compression_method=compression)
        self.edges.append(start + self._file.write(entry.getvalue()))
        self.sums.append(zlib.crc32(entry.getvalue()))
        return start + len(f"{key} ".encode())


@contextmanager
def write_archive(path: Path) -> Iterator[ArchiveWriter]:
    """Yields a writer. The archive and its checksums appear if the block succeeds."""
    with replace_file(path) as file:
        yield (writer := ArchiveWriter(file))
        Checksums.of(writer.edges, writer.sums).save(path)


def _parse(location: str) -> re.Match[str]:
    parts = _LOCATION.fullmatch(location)
    assert parts, "any line that is not empty matches"
    return parts
