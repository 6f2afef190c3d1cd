"""Matrices in Kaldi's archives, plain or compressed."""

import re
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from kaldiio.matio import read_matrix_or_vector

from ballast.errors import InputError

ROWS_PER_SECOND = 100  # assumed, since an archive does not record its frame rate
_LOCATION = re.compile(r"(?P<path>.+?)(?::(?P<offset>\d+))?(?:\[(?P<first>\d+):(?P<last>\d+)\])?")
_OFFSET = re.compile(r":\d+$")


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
    """
    parts = _parse(location)
    # Not kaldiio.load_mat, which would run a path that ends in "|", and unpickle what it finds.
    with Path(parts["path"]).open("rb") as file:
        file.seek(int(parts["offset"] or 0))
        try:
            matrix = read_matrix_or_vector(file)
        except (AssertionError, ValueError, MemoryError, struct.error):
            raise InputError(
                f"there is no binary Kaldi matrix at {location}; make the features again."
            ) from None
    return matrix[int(parts["first"]) : int(parts["last"]) + 1] if parts["first"] else matrix


def _parse(location: str) -> re.Match[str]:
    parts = _LOCATION.fullmatch(location)
    assert parts, "any line that is not empty matches"
    return parts
