"""Kaldi's tools for data directories: validate, fix, subset, combine and split.

They work on the tables as they are, so that those which Ballast does not read are carried along.
"""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from ballast.data.corpus.directory import write_speakers
from ballast.data.corpus.preparer import check_data_dir
from ballast.data.corpus.tables import read_table, table_entries, write_table
from ballast.data.corpus.utterances import settle_duplicates
from ballast.errors import InputError, some_of, warn
from ballast.storage.files import INFO_FILE, check_apart, check_kind, replace_folder, write_info

Item = TypeVar("Item")
_UTTERANCE_TABLES = ("text", "utt2spk", "segments", "feats.scp", "vad.scp")
_UTTERANCE_EXTRAS = (
    "utt2dur",
    "utt2num_frames",
    "utt2uniq",
    "utt2lang",
    "utt2score",
    "utt2labeller",
    "text.original",
)
_RECORDING_TABLES = ("wav.scp", "reco2dur", "reco2file_and_channel")
_SPEAKER_TABLES = ("spk2gender", "cmvn.scp")
_ALL_TABLES = _UTTERANCE_TABLES + _UTTERANCE_EXTRAS + _RECORDING_TABLES + _SPEAKER_TABLES


@dataclass(frozen=True)
class Tables:
    """The Kaldi tables of one data directory, by file name, with their values left as text."""

    tables: dict[str, dict[str, str]]

    @classmethod
    def read(cls, folder: Path) -> "Tables":
        return cls({name: read_table(folder / name, allow_empty=name == "text") for name in _present(folder)})

    def recording(self, utt: str) -> str:
        """Returns the utterance's key in wav.scp, or '?' if `segments` does not list it."""
        return self.tables["segments"].get(utt, "?").split()[0] if "segments" in self.tables else utt

    def speaker(self, utt: str) -> str:
        """Returns the utterance's speaker, or its own id if utt2spk does not give one."""
        return self.tables.get("utt2spk", {}).get(utt, utt)

    def listed(self) -> set[str]:
        """Returns the ids that appear in any of the main per-utterance tables."""
        names = _UTTERANCE_TABLES if "segments" in self.tables else (*_UTTERANCE_TABLES, "wav.scp")
        return set().union(*(self.tables.get(name, {}) for name in names))

    def lacking(self, utt: str) -> list[str]:
        """Returns the names of the tables that should list this utterance and do not."""
        keys = dict.fromkeys(_UTTERANCE_TABLES, utt) | {"wav.scp": self.recording(utt)}
        return [name for name, key in keys.items() if name in self.tables and key not in self.tables[name]]

    def by_speaker(self) -> list[list[str]]:
        """Returns one sorted list of utterance ids for each speaker."""
        groups = defaultdict(list)
        for utt in sorted(self.listed()):
            groups[self.speaker(utt)].append(utt)
        return [groups[speaker] for speaker in sorted(groups)]

    def write(self, folder: Path, utts: Iterable[str]) -> None:
        """Writes every table into `folder`, restricted to `utts` and their recordings and speakers."""
        utts = set(utts)
        wanted = dict.fromkeys(_RECORDING_TABLES, frozenset(map(self.recording, utts)))
        wanted |= dict.fromkeys(_SPEAKER_TABLES, frozenset(map(self.speaker, utts)))
        for name, table in self.tables.items():
            write_table(folder / name, {key: table[key] for key in table.keys() & wanted.get(name, utts)})
        write_speakers(folder, {utt: self.speaker(utt) for utt in utts})

    def write_new(self, folder: Path, utts: Iterable[str]) -> None:
        """Writes `utts` as a new data directory, replacing one that Ballast wrote there before."""
        check_kind(folder, "data")
        with replace_folder(folder) as draft:
            self.write(draft, utts)
            write_info(draft / INFO_FILE, "data")


def validate(folder: Path, no_text: bool = False, no_feats: bool = False, no_wav: bool = False) -> str:
    """Checks that the tables of a data directory list the same utterances, and returns a summary.

    It needs transcripts unless `no_text`, and audio or features unless both `no_feats` and `no_wav`.
    """
    tables = Tables.read(folder)
    has_sound = bool(tables.tables.keys() & {"wav.scp", "feats.scp"})
    if not has_sound and not (no_feats and no_wav):
        raise InputError(f"{folder} has neither wav.scp nor feats.scp; add one, or give --no-wav --no-feats.")
    if "text" not in tables.tables and not no_text:
        raise InputError(f"{folder} has no `text`; add the transcripts, or give --no-text.")
    if incomplete := sorted(utt for utt in tables.listed() if tables.lacking(utt)):
        raise InputError(
            f"{folder}/{tables.lacking(incomplete[0])[0]} lacks {incomplete[0]} "
            f"({len(incomplete)} incomplete in all); add them, or run utils/fix_data_dir.sh {folder}."
        )
    if has_sound and "text" in tables.tables:
        return f"{check_data_dir(folder)}."
    return f"{folder}: {len(tables.listed())} utterances."


def fix(folder: Path) -> str:
    """Sorts the tables in place, keeping the utterances that all of them list, and returns a summary.

    The old tables are backed up first.
    """
    entries = {
        name: [e for e in table_entries(folder / name) if e[1] or name == "text"] for name in _present(folder)
    }
    tables = Tables({name: settle_duplicates(rows)[0] for name, rows in entries.items()})
    listed = Tables({name: {key: value for key, value, _ in rows} for name, rows in entries.items()}).listed()
    kept = {utt for utt in listed if not tables.lacking(utt)}
    if not kept:
        raise InputError(
            f"the tables of {folder} have no utterance in common, so nothing was changed; check the ids."
        )
    backup, number = folder / ".backup", 1
    while backup.exists():  # a second run must not replace the only copy of the originals
        backup, number = folder / f".backup{number + 1}", number + 1
    backup.mkdir()
    for name in [*entries, "spk2utt"]:
        if (folder / name).exists():
            shutil.copy(folder / name, backup)
    tables.write(folder, kept)
    removed = f", without {some_of(sorted(listed - kept))}" if listed - kept else ""
    return f"{folder}: kept {len(kept)} of {len(listed)} utterances{removed}; the old tables are in {backup}."


def subset(source: Path, destination: Path, how: str, count: int = 0, names: Path | None = None) -> str:
    """Writes some of the utterances of `source` as a new data directory, and returns a summary.

    `how` is the name of an option of Kaldi's subset_data_dir.sh, or 'spread' for evenly spaced utterances.
    `names` is the file of ids for the options that take a list.
    """
    check_apart(source, destination)
    tables = Tables.read(source)
    utts = sorted(tables.listed())
    if names is not None:
        wanted = {key for key, _, _ in table_entries(names)}
        chosen = [utt for utt in utts if (utt if how == "utt-list" else tables.speaker(utt)) in wanted]
    elif how == "per-spk":
        chosen = [utt for group in tables.by_speaker() for utt in _spread(group, count)]
    elif count > len(utts):
        raise InputError(f"{source} has only {len(utts)} utterances; ask for no more than that.")
    elif how == "speakers":
        groups = tables.by_speaker()
        chosen = [utt for group in _spread(groups, -(-count * len(groups) // len(utts))) for utt in group]
    elif how == "shortest":
        lengths = tables.tables.get("utt2num_frames") or tables.tables.get("utt2dur") or {}
        if not lengths.keys() >= set(utts):
            raise InputError(
                f"{source} has no complete utt2num_frames or utt2dur; run stage 2 or `ballast audit`."
            )
        chosen = sorted(utts, key=lambda utt: float(lengths[utt]))[:count]
    else:
        chosen = {"first": utts[:count], "last": utts[-count:], "spread": _spread(utts, count)}[how]
    if not chosen:
        raise InputError(f"{names} names nothing that is in {source}; check the ids.")
    tables.write_new(destination, chosen)
    return f"{destination}: {len(chosen)} of {len(utts)} utterances."


def combine(destination: Path, sources: Sequence[Path]) -> str:
    """Merges data directories into `destination`, and returns a summary."""
    for source in sources:
        check_apart(source, destination)
    parts = [Tables.read(source) for source in sources]
    has_segments = any("segments" in part.tables for part in parts)
    for part in parts:
        part.tables.setdefault("utt2spk", {utt: utt for utt in part.listed()})
        if has_segments and "wav.scp" in part.tables:
            part.tables.setdefault("segments", {utt: f"{utt} 0 -1" for utt in part.tables["wav.scp"]})
    merged: dict[str, dict[str, str]] = {}
    for name in _ALL_TABLES:
        if all(name in part.tables for part in parts):
            entries = (
                (*row, str(s))
                for s, part in zip(sources, parts, strict=True)
                for row in part.tables[name].items()
            )
            merged[name], findings = settle_duplicates(entries)
            if clash := next((finding for finding in findings if finding.action == "dropped"), None):
                raise InputError(f"{clash.utt} in {name}: {clash.detail}; give each source its own ids.")
        elif any(name in part.tables for part in parts):
            warn(f"not every source has {name}, so {destination} gets none.")
    sounds = {"wav.scp", "feats.scp"}
    if not merged.keys() & sounds and any(part.tables.keys() & sounds for part in parts):
        raise InputError(
            "some sources have only audio and others only features; make features for all first."
        )
    tables = Tables(merged)
    tables.write_new(destination, tables.listed())
    listings = Counter(utt for part in parts for utt in part.listed())
    if repeats := sorted(utt for utt, count in listings.items() if count > 1):
        warn(
            f"several sources list {some_of(repeats)} alike, and {destination} has each once; "
            "to show a corpus more often, use --train-weights of egs/custom/run.sh."
        )
    return f"{destination}: {len(tables.listed())} utterances from {len(sources)} directories."


def split(folder: Path, count: int, per_utterance: bool) -> str:
    """Splits a data directory into `count` parts, and returns a summary.

    The parts are `folder`/splitN/1 to N, with each speaker in one part. With `per_utterance` they go in
    splitNutt, and speakers are ignored.
    """
    tables = Tables.read(folder)
    groups = [[utt] for utt in sorted(tables.listed())] if per_utterance else tables.by_speaker()
    if count > len(groups):
        what = (
            "utterances; split into fewer parts"
            if per_utterance
            else "speakers; split into fewer, or use --per-utt"
        )
        raise InputError(f"{folder} has only {len(groups)} {what}.")
    parts: list[list[str]] = [[] for _ in range(count)]
    if per_utterance:
        edges = [len(groups) * part // count for part in range(count + 1)]
        parts = [[utt for (utt,) in groups[start:end]] for start, end in pairwise(edges)]
    else:
        for group in sorted(groups, key=len, reverse=True):
            min(parts, key=len).extend(group)
    root = folder / (f"split{count}utt" if per_utterance else f"split{count}")
    for number, part in enumerate(parts, start=1):
        tables.write_new(root / str(number), part)
    return f"{root}: {count} parts of {min(map(len, parts))} to {max(map(len, parts))} utterances."


def _present(folder: Path) -> list[str]:
    names = [name for name in _ALL_TABLES if (folder / name).is_file()]
    if not {"wav.scp", "feats.scp", "utt2spk"} & set(names):
        raise InputError(f"{folder} has neither wav.scp nor feats.scp; name a Kaldi data directory.")
    return names


def _spread(items: Sequence[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]
