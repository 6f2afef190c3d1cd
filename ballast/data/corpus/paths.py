"""Finds the files that a list names, though it was written on another system."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path


def choose_base(paths: Iterable[str], folders: Sequence[Path], suffixes: Sequence[str] = ()) -> Path:
    """Returns the folder that relative paths start from: the first of `folders` in which most exist."""
    relative = sorted(path for path in paths if not path.startswith("/"))
    sample = relative[:: max(1, len(relative) // 50)]

    def count_found(folder: Path) -> int:
        return sum(os.path.exists(locate(folder, path, suffixes)) for path in sample)  # noqa: PTH110

    return max(folders, key=count_found).absolute()


def locate(base: Path, written: str, suffixes: Sequence[str] = ()) -> Path:
    """Returns the file that `written` names: as it stands, or else with other slashes or Unicode forms.

    A name that does not end in one of `suffixes` may have left it out.
    """
    path = base / written
    is_complete = not suffixes or path.suffix.lower() in suffixes
    if (is_complete and written.isascii() and "\\" not in written) or _is_file(path):
        return path
    for suffix in ("",) if is_complete else ("", *suffixes):
        if _is_file(found := _in_any_form(base.absolute() / (written.replace("\\", "/") + suffix))):
            return found
    return path


def _in_any_form(path: Path) -> Path:
    """Spells each part of an absolute path as the disk has it. macOS takes accented letters apart."""
    if str(path).isascii():
        return path
    parent = _in_any_form(path.parent)
    names = (path.name, unicodedata.normalize("NFC", path.name), unicodedata.normalize("NFD", path.name))
    return next((parent / name for name in names if os.path.exists(parent / name)), path)  # noqa: PTH110


def _is_file(path: Path) -> bool:
    # Unlike Path's methods, these take a name that is too long, or a denied permission, for no file.
    return os.path.isfile(path)  # noqa: PTH113
