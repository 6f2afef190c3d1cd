"""Lets experiments with different settings share a work directory.

A folder such as data/lang holds what its stage made last. When the stage runs with other settings, the folder
is kept beside it as data/lang.KEY, where KEY is a hash of the settings. These are its variants, and a later
stage takes the one that its own settings name.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ballast.storage.files import INFO_FILE, check_replaceable, digest_of, remove_folder, replace_folder
from ballast.storage.origins import Origin, add_origin, read_origin


def variant_key(*settings: object) -> str:
    """Returns the key for these settings, which are anything that JSON can hold."""
    return digest_of([json.dumps(settings, sort_keys=True)])[:8]


def key_of(folder: Path) -> str | None:
    origin = read_origin(folder / INFO_FILE)
    return origin.variant if origin else None


def find_variant(folder: Path, key: str | None) -> Path:
    """Returns the variant of `folder` with this key, or else `folder` itself, for the caller to judge.

    `folder` may be where the variant was found before, since another experiment can move it at any time.
    """
    if key is None:
        return folder
    latest = folder.parent / folder.name.removesuffix(f".{key}")
    return next((path for path in (latest, _kept_at(latest, key)) if key_of(path) == key), folder)


@contextmanager
def replace_variant(folder: Path, origin: Origin) -> Iterator[Path]:
    """Does what `replace_folder` does, but adds `origin` to the new folder, and keeps another variant."""
    with replace_folder(folder) as draft:
        yield draft
        add_origin(draft / INFO_FILE, origin)
        remove_variant(folder, origin.variant)


def remove_variant(folder: Path, key: str | None) -> None:
    """Deletes the variant with this key, and frees the name `folder` by moving any other variant aside."""
    check_replaceable(folder)
    if key and key_of(_kept_at(folder, key)) == key:
        remove_folder(_kept_at(folder, key))
    if (other := key_of(folder)) and other != key:
        check_replaceable(kept := _kept_at(folder, other))
        remove_folder(kept)
        folder.rename(kept)
    remove_folder(folder)


def _kept_at(folder: Path, key: str) -> Path:
    return folder.parent / f"{folder.name}.{key}"
