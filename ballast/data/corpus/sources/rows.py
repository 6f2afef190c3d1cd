"""Turns the rows of a list, from a spreadsheet, JSON or Parquet, into utterances."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, compress
from pathlib import Path
from typing import Any

from ballast.data.corpus.audio import AUDIO_SUFFIXES, PLAIN_SUFFIXES, read_header, read_seconds
from ballast.data.corpus.findings import Action, Finding
from ballast.data.corpus.paths import choose_base, locate
from ballast.data.corpus.sources.cells import channel_reader, infer_unit, parse_time
from ballast.data.corpus.sources.columns import TIMES, Column, Columns, how_to_say
from ballast.data.corpus.sources.reading import Reading, gather, name_files, segment_id
from ballast.data.corpus.utterances import Corpus, Segment, Utterance, as_id
from ballast.errors import InputError, some_of, warn
from ballast.storage.files import read_text

SUFFIXES = [".wav", *sorted(PLAIN_SUFFIXES - {".wav"}), *sorted(AUDIO_SUFFIXES - PLAIN_SUFFIXES)]
_DATA_ROOT = re.compile(r"^(\{data_(root|folder)\}|\$data_(root|folder))/")  # SpeechBrain's placeholders
_SAME_SECONDS = 0.1


@dataclass(slots=True)
class Row:
    """A row's cells by field, without the empty ones, and its place as 'file:line'."""

    cells: dict[str, str]
    columns: Columns
    origin: str
    times: dict[str, float] = field(default_factory=dict)  # in the units of their columns

    @classmethod
    def of(cls, values: Mapping[str, Any], columns: Columns, origin: str) -> "Row":
        given = ((name, values.get(column.name)) for name, column in columns.fields.items())
        return cls(
            {k: text for k, v in given if v is not None and (text := str(v).replace("\0", " ").strip())},
            columns,
            origin,
        )

    def column(self, name: str) -> Column:
        return self.columns.fields[name]


def audio_folders(source: Path) -> list[Path]:
    """Returns the folders at which the relative paths of a list may start."""
    folder = source.absolute().parent
    return [folder, folder / "clips", Path.cwd(), folder / "wavs", folder.parent]  # Common Voice, LJSpeech


def corpus_from_rows(source: Path, rows: Iterable[Row], reading: Reading) -> Corpus:
    """Builds a corpus from the rows of the list `source`."""
    return _Table(source, list(rows)).corpus(reading)


class _Table:
    """All rows of a list, since what a cell means can depend on the other rows and on the audio."""

    def __init__(self, source: Path, rows: list[Row]) -> None:
        self._source, self._rows, self._header = source, rows, cache(read_header)
        for row in rows:
            if "path" not in row.cells:
                raise InputError(f"{row.origin} has no audio path; complete or remove the line.")
            row.cells["path"] = _DATA_ROOT.sub("", row.cells["path"].replace("\\", "/"))
            given = (name for name in TIMES if name in row.cells)
            parsed = {name: parse_time(row.cells[name], row.column(name).unit) for name in given}
            row.times = {name: time for name, time in parsed.items() if time is not None}
        self._base = choose_base((row.cells["path"] for row in rows), audio_folders(source), SUFFIXES)
        self._audio = [locate(self._base, row.cells["path"], SUFFIXES) for row in rows]
        self._uses, self._names = Counter(self._audio), name_files(self._audio)
        self._unit = infer_unit(r.times for r in rows if r.times and self._has_bare_times(r))
        self._unused = set(chain.from_iterable(c.doubtful() for c in {row.columns for row in rows}))
        self._forget_columns_without_times()
        sides = [(row, audio) for row, audio in zip(rows, self._audio, strict=True) if "channel" in row.cells]
        if sides:
            cells = [(row.cells["channel"], n) for row, audio in sides if (n := self._channels(audio)) > 1]
            self._read_channel = channel_reader(sides[0][0].column("channel"), cells, str(source))
        self._findings: list[Finding] = []

    def corpus(self, reading: Reading) -> Corpus:
        listed = [
            (self._utterance(row, audio), row.origin)
            for row, audio in zip(self._rows, self._audio, strict=True)
        ]
        is_shared = (self._uses[audio] > 1 for audio in self._audio)
        self._findings += _shared_audio(compress(listed, is_shared))
        if (names := sorted(self._unused)) and listed:
            detail = f"{self._source} has columns that may hold times or channels, but are not used"
            detail += f" ({some_of(names, 6)}); {how_to_say(names, 'start')}, or ignore"
            warn(f"{detail}.")
            self._findings.append(Finding(listed[0][0].id, "unused_column", "kept", detail))
        dropped = {finding.utt for finding in self._findings if finding.action == "dropped"}
        return gather((item for item in listed if item[0].id not in dropped), self._findings, reading)

    @staticmethod
    def _has_bare_times(row: Row) -> bool:
        return "duration" in row.times and row.column("duration").unit in ("", "seconds")

    def _forget_columns_without_times(self) -> None:
        """Leaves out a start or an end that is no time in any row, such as a date."""
        for name in ("start", "end"):
            if not any(name in row.times for row in self._rows):
                self._unused |= {row.column(name).name for row in self._rows if row.cells.pop(name, None)}

    def _channels(self, audio: Path) -> int:
        return header.channels if (header := self._header(audio)) else 1

    def _utterance(self, row: Row, audio: Path) -> Utterance:
        notes: list[tuple[str, Action, str]] = []
        start, end, duration = (self._seconds(row, name, audio) for name in TIMES)
        for name in (name for name in TIMES if name in row.cells and name not in row.times):
            detail = f"the {name} at {row.origin} is '{row.cells[name][:40]}', which is no time"
            is_optional = name == "duration" and (start is None or end is not None)
            notes.append(("bad_cell", "fixed", detail) if is_optional else ("bad_segment", "dropped", detail))
        if start is not None and end is None and duration is not None:
            end = round(start + duration, 6)
        if start and end and self._is_cut_already(audio, start, end):
            start = end = duration = None
        channel = None
        if "channel" in row.cells and self._channels(audio) > 1:
            channel = self._read_channel(row.cells["channel"])
            if channel is None:
                detail = f"the channel at {row.origin} is '{row.cells['channel'][:40]}', so all are mixed"
                notes.append(("bad_cell", "fixed", detail))
        utt, segment = self._names[audio], None
        if channel is not None:
            utt, segment = f"{utt}-ch{channel}", Segment(channel=channel)
        if start is not None or end is not None:
            segment = Segment(start or 0.0, None if end == -1 else end, channel)
            utt, duration = segment_id(utt, segment.start), None
        if "start" in row.cells and "start" not in row.times:
            utt += "-untimed"  # or it would take the id of the row that starts at 0
        utt, text = as_id(row.cells.get("id", utt)), row.cells.get("text", "")
        if not text and "text_path" in row.cells:
            path = locate(self._base, row.cells["text_path"])
            try:
                text = read_text(path)
            except (InputError, OSError) as error:
                notes.append(("bad_text", "dropped", describe_bad_text(path, error)))
        self._findings += [Finding(utt, *note) for note in notes]
        return Utterance(utt, audio, text, as_id(row.cells.get("speaker", utt)), segment, None, duration)

    def _seconds(self, row: Row, name: str, audio: Path) -> float | None:
        if name not in row.times:
            return None
        unit = row.column(name).unit or ("seconds" if name == "duration" else self._unit)
        if unit == "samples":
            # If the audio cannot be read, the utterance is dropped for that, whatever its times are.
            return round(row.times[name] / (header.rate if (header := self._header(audio)) else 16000), 6)
        return round(row.times[name] / 1000, 6) if unit == "ms" else row.times[name]

    def _is_cut_already(self, audio: Path, start: float, end: float) -> bool:
        """Returns whether the file is just the row's clip, so that the times say where it was cut from."""
        if self._uses[audio] > 1 or (seconds := read_seconds(audio)) is None:
            return False
        return end > seconds + _SAME_SECONDS and abs(end - start - seconds) < _SAME_SECONDS


def describe_bad_text(path: Path, error: Exception) -> str:
    """Returns a finding's detail for a transcript file that could not be read."""
    return f"cannot read {path} ({error.strerror})" if isinstance(error, OSError) else str(error).rstrip(".")


def _shared_audio(listed: Iterable[tuple[Utterance, str]]) -> Iterator[Finding]:
    """Questions rows that are all given one whole file. If their texts are unlike, they are dropped."""
    groups = defaultdict(list)
    for utterance, origin in listed:
        if not utterance.segment or utterance.segment.is_whole:
            groups[utterance.audio, utterance.segment].append((utterance, origin))
    for group in groups.values():
        ids, texts = {item.id for item, _ in group}, {item.text.lower() for item, _ in group}
        if len(ids) > 1 and len(texts) > 1:
            triples = [{text[at : at + 3] for at in range(len(text))} for text in texts]
            is_alike = 2 * len(set.intersection(*triples)) >= max(map(len, triples))
            detail = f"{some_of(at for _, at in group)} give one whole file different transcripts"
            yield from (
                Finding(utt, "shared_audio", "kept" if is_alike else "dropped", detail) for utt in ids
            )
