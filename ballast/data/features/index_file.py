"""Stores the index of a data directory beside its tables, whole or joined from those of its parts.

It is only a cache: if it is missing, damaged or stale, the tables are read instead.
"""

import heapq
import json
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, count
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ballast.data.corpus.matrices import archives_of
from ballast.data.features.feature_set import (
    FEATURES_INFO,
    ORIGINALS,
    read_feature_set,
    read_feature_settings,
    require_archives,
)
from ballast.data.features.index import PLAIN_COLUMNS, Index, Ragged
from ballast.storage.array_files import write_array_file
from ballast.storage.files import FORMAT_VERSIONS, digest_of, file_digest

INDEX_FILE = "index.safetensors"
_TABLES = (FEATURES_INFO, "text", "utt2num_frames", "utt2uniq", "feats.scp", "wav.scp", "segments")
_RAGGED_COLUMNS = ("ids", "sources", "originals", "targets")

Encode = Callable[[str], list[int]]


def write_index(folder: Path, index: Index, lang: Path) -> None:
    """Stores an index. Call it after the folder's tables are written, since it records their digests."""
    stored = index.sources.texts() if index.config.storage != "none" else ()
    archives = sorted(map(str, archives_of(stored)))
    notes = {"stamp": _stamp(folder, lang), "digest": index.digest(), "archives": json.dumps(archives)}
    write_array_file(folder / INDEX_FILE, _arrays(index), notes)


def read_index(folder: Path, lang: Path, encode: Encode) -> Index:
    """Loads the stored index, or builds one from the tables if it is missing, damaged or stale."""
    settings = read_feature_settings(folder, stage=4)
    try:
        with safe_open(folder / INDEX_FILE, "numpy") as file:
            notes = file.metadata()
            if notes["stamp"] == _stamp(folder, lang):
                require_archives(folder, map(Path, json.loads(notes["archives"])))
                columns = {name: file.get_tensor(name) for name in PLAIN_COLUMNS}
                columns |= {name: _ragged(file.get_tensor, name) for name in _RAGGED_COLUMNS}
                return Index(settings.config, settings.given, **columns, known_digest=notes["digest"])
    except (SafetensorError, FileNotFoundError):
        pass
    return Index.build(read_feature_set(folder, stage=4), lambda example: encode(example.text))


def write_part_index(folder: Path, index: Index) -> None:
    """Stores the index of a part, for `join_indexes` alone."""
    write_array_file(folder / INDEX_FILE, _arrays(index), {})


def join_indexes(parts: Sequence[Path]) -> Index:
    """Returns the index of all these data directories together, which share no utterance.

    It reads one column at a time, and so never holds much more than its result.
    """

    def read(part: Path, name: str) -> np.ndarray:
        with safe_open(part / INDEX_FILE, "numpy") as file:
            return np.asarray(file.get_tensor(name))

    def ragged(name: str) -> Ragged:
        return Ragged.joined(_ragged(partial(read, part), name) for part in parts)

    def references(name: str, into: str) -> np.ndarray:
        """Returns a column of row numbers, as rows of the joined column `into`."""
        starts = np.cumsum([0, *(len(read(part, f"{into}.edges")) - 1 for part in parts[:-1])])
        return np.concatenate([read(part, name) + start for part, start in zip(parts, starts, strict=True)])

    def sorted_rows(name: str) -> np.ndarray:
        columns = [_ragged(partial(read, part), name) for part in parts]
        starts = accumulate(map(len, columns), initial=0)
        rows = heapq.merge(
            *(zip(one.texts(), count(start)) for one, start in zip(columns, starts, strict=False))
        )
        return np.fromiter((row for _, row in rows), np.int64)

    by_id, by_original = sorted_rows("ids"), sorted_rows("originals")
    settings = read_feature_settings(parts[0], stage=4)
    return Index(
        settings.config,
        settings.given,
        sources=ragged("sources").take(by_id),  # first, as it is the largest
        ids=ragged("ids").take(by_id),
        originals=ragged("originals").take(by_original),
        targets=ragged("targets"),
        frames=np.concatenate([read(part, "frames") for part in parts])[by_id],
        utterance_of=np.argsort(by_original).astype(np.int32)[references("utterance_of", "originals")[by_id]],
        target_of=references("target_of", "targets")[by_id].astype(np.int32),
    )


def _arrays(index: Index) -> dict[str, np.ndarray]:
    arrays = {name: getattr(index, name) for name in PLAIN_COLUMNS}
    for name in _RAGGED_COLUMNS:
        arrays |= {f"{name}.{half}": array for half, array in vars(getattr(index, name)).items()}
    return arrays


def _ragged(read: Callable[[str], np.ndarray], name: str) -> Ragged:
    return Ragged(read(f"{name}.values"), read(f"{name}.edges"))


def _stamp(folder: Path, lang: Path) -> str:
    """Returns a hash of the tables and the lang directory, by which a stale index is recognised.

    It covers contents and not modification times, so the index stays valid in a copy of the folder.
    """
    tables = [place / name for place in (folder, folder / ORIGINALS) for name in _TABLES]
    files = [path for path in (*tables, *sorted(lang.iterdir())) if path.is_file()]
    return digest_of([FORMAT_VERSIONS["index"], *((path.name, file_digest(path)) for path in files)])
