"""reads.scp, which says where the whole reads of a data directory are, as wav.scp does for recordings."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

from ballast.data.corpus.tables import read_table
from ballast.errors import InputError
from ballast.nanopore.mapped_signal import open_reads
from ballast.nanopore.reads import DamagedRead, Read

READS_FILE = "reads.scp"
SIMULATED_FILE = "simulated"  # is there if any of the reads is simulated


def has_reads(data: Path) -> bool:
    """Returns whether the data directory was made from nanopore reads."""
    return (data / READS_FILE).exists()


def read_list(data: Path) -> dict[str, Path]:
    """Reads reads.scp, and returns the file of each read, after checking that the files exist."""
    files = {name: Path(path) for name, path in read_table(data / READS_FILE).items()}
    for path in set(files.values()):
        if not path.is_file():
            raise InputError(
                f"{data / READS_FILE} points to {path}, which is gone; run again with --stage 1."
            )
    return files


def load_reads(files: Mapping[str, Path]) -> Iterator[tuple[str, Read | DamagedRead]]:
    """Yields (id, read) for each read, with a `DamagedRead` in place of one that cannot be used.

    Reads come file by file and in each file's own order, in which a batched file is read fastest.
    """
    for path, names in groupby(sorted(files, key=files.__getitem__), key=files.__getitem__):
        wanted = set(names)
        with open_reads(path) as file:
            if gone := wanted.difference(file.ids):
                raise InputError(f"{path} no longer holds the read {min(gone)}; run again with --stage 1.")
            for name in filter(wanted.__contains__, dict.fromkeys(file.ids)):
                try:
                    yield name, file.read(name)
                except DamagedRead as damage:
                    yield name, damage
