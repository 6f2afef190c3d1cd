"""Turns rows with named fields, from a spreadsheet or from JSON lines, into utterances."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ballast.data.corpus.directory import parse_seconds
from ballast.data.corpus.utterances import (
    Corpus,
    Segment,
    Utterance,
    choose_base,
    empty_text,
    settle_duplicates,
)
from ballast.errors import InputError

# The column names accepted for each field. If a row has several of them, the first listed here is used.
FIELD_NAMES = {
    "path": "audio_filepath path audio_path audio audio_file wav wav_path wav_filename file_path filepath "
    "file_name filename file",
    "text": "text txt sentence transcript transcription wrd",
    "id": "utt_id utterance_id utt key id",
    "speaker": "speaker speaker_id spk spk_id client_id",
    "start": "offset start",
    "end": "end",
    "duration": "duration",
}


def match_fields(names: Iterable[str]) -> dict[str, str]:
    """Maps our name of each field that is present to the user's spelling of it."""
    spellings = {re.sub(r"[\W_]+", "", name).lower(): name for name in names}
    return {
        field: spellings[known]
        for field, names in FIELD_NAMES.items()
        for known in reversed(names.replace("_", "").split())
        if known in spellings
    }


def as_id(name: object) -> str:
    """Returns `name` as a Kaldi id, with underscores in place of white space."""
    return "_".join(str(name).split())


def name_files(paths: Iterable[Path]) -> dict[Path, str]:
    """Gives each file an id: its stem if that is unique, and otherwise its path below the common folder."""
    paths = set(paths)
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    stems = Counter(as_id(path.stem) for path in paths)
    return {
        path: as_id(path.stem if stems[as_id(path.stem)] == 1 else "-".join(path.relative_to(root).parts))
        for path in paths
    }


def gather(listed: Iterable[tuple[Utterance, str]]) -> Corpus:
    """Builds a corpus from (utterance, 'file:line') pairs, noting duplicate ids and empty transcripts."""
    entries = [(item.id, replace(item, text=" ".join(item.text.split())), origin) for item, origin in listed]
    by_id, findings = settle_duplicates(entries)
    empty = {utt: empty_text(utt, at) for utt, item, at in entries if utt in by_id and not item.text}
    return Corpus([by_id[utt] for utt in sorted(by_id)], sorted([*findings, *empty.values()]))


def corpus_from_rows(source: Path, rows: Iterable[tuple[Mapping[str, Any], str]]) -> Corpus:
    """Builds a corpus from (row, 'file:line') pairs, in which rows have the keys of `FIELD_NAMES`."""
    listed = [
        ({k: text for k, v in row.items() if v is not None and (text := str(v).strip())}, at)
        for row, at in rows
    ]
    for row, origin in listed:
        if "path" not in row:
            raise InputError(f"{origin} has no audio path; complete or remove the line.")
        row["path"] = row["path"].replace("\\", "/")  # as Windows writes them
    folders = [source.parent, source.parent / "clips", Path.cwd()]  # Common Voice keeps its audio in clips/
    base = choose_base((row["path"] for row, _ in listed), folders)
    names = name_files(base / row["path"] for row, _ in listed)
    return gather((_utterance(row, base / row["path"], names, origin), origin) for row, origin in listed)


def _utterance(row: Mapping[str, str], audio: Path, names: Mapping[Path, str], origin: str) -> Utterance:
    start, end, duration = (
        parse_seconds(row[field], f"the {field} at {origin}") if field in row else None
        for field in ("start", "end", "duration")
    )
    utt, segment = names[audio], None
    if start is not None or end is not None:
        start = start or 0.0
        segment = Segment(start, end if end is not None or duration is None else round(start + duration, 6))
        utt, duration = f"{utt}-{round(1000 * start):08}", None
    utt = as_id(row.get("id", utt))
    return Utterance(utt, audio, row.get("text", ""), as_id(row.get("speaker", utt)), segment, None, duration)
