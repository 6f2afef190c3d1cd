"""What a stage's output was made from, and the check that those files are still the same.

Contents decide, not modification times, so a work directory that has been copied or moved is up to date.
A file that is gone is no change: raw data may be deleted once the features are made.
"""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ballast.errors import InputError
from ballast.storage.files import file_digest, write_lines
from ballast.storage.records import from_json

_FIELD = "made_from"
_LARGE_BYTES = 1 << 24  # a larger file is not read again while its size and time stay the same


@dataclass(frozen=True)
class Fingerprint:
    """Enough of a file to tell later whether it has changed. All is None if there was no such file."""

    size: int | None = None
    digest: str | None = None
    time: int | None = None  # of modification; if it is given and still the same, so are the contents

    @classmethod
    def of(cls, path: Path, trusts_time: bool = False) -> "Fingerprint":
        if not _is_there(path):
            return cls()
        status = path.stat()
        time = status.st_mtime_ns if trusts_time or status.st_size > _LARGE_BYTES else None
        return cls(status.st_size, file_digest(path), time)

    def differs_from(self, path: Path) -> bool:
        if not _is_there(path):
            return False
        status = path.stat()
        return status.st_size != self.size or (
            status.st_mtime_ns != self.time and file_digest(path) != self.digest
        )


@dataclass(frozen=True)
class Source:
    """A file that an output was made from."""

    path: str  # see `path_from`
    stage: int  # the one to run if the file changes
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Change:
    """The finding that an output is stale, because one of its sources has changed."""

    source: Path
    output: Path
    stage: int

    def __str__(self) -> str:
        return f"{self.source} has changed since {self.output} was made"


@dataclass(frozen=True)
class Origin:
    """The record of what a folder was made from, which is kept in the folder's JSON file."""

    sources: list[Source]
    data: str | None = None  # the data directory with features that it came from, which has its own record
    lang: str | None = None  # `Lang.digest` of its tokens
    settings: dict[str, Any] = field(default_factory=dict)  # those that it does not store anyway
    variant: str | None = None  # see variants.py

    def changes(self, folder: Path, output: Path | None = None) -> Iterator[Change]:
        """Yields a change for each source of `folder` that differs. Messages name `output`, or the folder."""
        for source in self.sources:
            if source.fingerprint.differs_from(path := follow(folder, source.path)):
                yield Change(path, output or folder, source.stage)


def sources_of(
    folder: Path, stage: int, paths: Iterable[Path], always_relative: bool = False
) -> list[Source]:
    """Fingerprints the files that `folder` is about to be made from. Call it before they are read."""
    return [Source(path_from(folder, path, always_relative), stage, Fingerprint.of(path)) for path in paths]


def path_from(folder: Path, path: Path, always_relative: bool = False) -> str:
    """Returns `path` as `folder` records it: relative if it lies in the work directory, and so moves with it.

    The work directory is taken to be two levels above the folder, as it is for data/lang.
    """
    start, target = (Path(os.path.normpath(each.absolute())) for each in (folder, path))
    is_inside = always_relative or target.is_relative_to(start.parent.parent)
    return os.path.relpath(target, start) if is_inside else str(target)


def follow(folder: Path, recorded: str) -> Path:
    """The inverse of `path_from`. Neither resolves links, since exp/ is often a link to another disk."""
    path = Path(os.path.normpath(folder.absolute() / recorded))
    return (
        path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) and not folder.is_absolute() else path
    )


def add_origin(info_file: Path, origin: Origin) -> None:
    """Adds the record to a file that `write_info` has written."""
    info = json.loads(info_file.read_bytes()) | {_FIELD: asdict(origin)}
    write_lines(info_file, [json.dumps(info, indent=1, ensure_ascii=False)])


def read_origin(info_file: Path) -> Origin | None:
    """Returns the record in a JSON file, or None: earlier releases kept none, and neither do other tools.

    A file that is missing or damaged is left for the reader of its format to explain.
    """
    try:
        return from_json(Origin, json.loads(info_file.read_bytes())[_FIELD])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


def changes_of(info_file: Path) -> list[Change]:
    """Returns the changes to the sources that a folder's JSON file records."""
    origin = read_origin(info_file)
    return list(origin.changes(info_file.parent)) if origin else []


def earliest(changes: Iterable[Change]) -> Change | None:
    """Returns the change that calls for the earliest stage. Running from that stage settles them all."""
    return min(changes, key=lambda change: change.stage, default=None)


def refuse_stale(changes: Iterable[Change]) -> None:
    """Raises `InputError`, with the stage to run, if there is any change."""
    if change := earliest(changes):
        raise InputError(f"{change}; run again with --stage {change.stage}.")


def _is_there(path: Path) -> bool:
    try:
        return path.is_file() and os.access(path, os.R_OK)
    except OSError:  # the name is too long, or its folder may not be entered
        return False
