"""Utterances, whatever kind of file they were listed in."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ballast.data.corpus.findings import Finding
from ballast.errors import some_of

Value = TypeVar("Value")


@dataclass(frozen=True)
class Command:
    """A shell command that writes audio to its standard output, as in a piped entry of wav.scp.

    It has a type of its own so that no path can be mistaken for a command.
    """

    line: str

    def __str__(self) -> str:
        return f"{self.line} |"


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of a recording, in seconds, and the channel to read."""

    start: float = 0.0
    end: float | None = None  # None is the end of the recording
    channel: int | None = None  # from 0; None is the mean of all
    recording: str | None = None  # its id, if the source gave one

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end is None


@dataclass(frozen=True, slots=True)
class Utterance:
    """Audio and its transcript. Kaldi's own tools want `id` to start with `speaker`."""

    id: str
    audio: Path | Command | None
    text: str
    speaker: str
    segment: Segment | None = None
    features: str | None = None  # an entry of feats.scp, where there is no audio
    stated_seconds: float | None = None  # what a manifest claims; only ever compared with the samples


@dataclass(frozen=True)
class Corpus:
    """A list of utterances, and the problems found while listing them."""

    utterances: list[Utterance]  # sorted by id
    findings: list[Finding] = field(default_factory=list)  # what was noticed while listing them


def as_id(name: object) -> str:
    """Returns `name` as a Kaldi id, with underscores in place of white space."""
    return "_".join(str(name).split())


def settle_duplicates(entries: Iterable[tuple[str, Value, str]]) -> tuple[dict[str, Value], list[Finding]]:
    """Turns (id, value, 'file:line') entries into a dict, and returns it with a finding for each repeated id.

    Repeats with the same value count once. An id with differing values is dropped, as none can be trusted.
    """
    values: dict[str, Value] = {}
    origins: dict[str, str] = {}
    repeats, conflicts = defaultdict(list), set()
    for key, value, origin in entries:
        if key not in values:
            values[key], origins[key] = value, origin
            continue
        repeats[key].append(origin)
        if values[key] != value:
            conflicts.add(key)
    findings = []
    for key, others in repeats.items():
        where = some_of([origins[key], *others])
        if key in conflicts:
            del values[key]
            findings.append(Finding(key, "duplicate_id", "dropped", f"{where} give this id different values"))
        else:
            findings.append(Finding(key, "duplicate_id", "fixed", f"{where} are the same; counted once"))
    return values, findings


def empty_text(utt: str, origin: str) -> Finding:
    """Returns the finding for an utterance whose transcript is empty."""
    return Finding(utt, "empty_text", "kept", f"{origin} has no transcript")


def fits_wav_scp(audio: Path | Command) -> bool:
    """Returns whether this path or command can be written as an entry of wav.scp.

    A line break would end the entry, and a final | would turn a path into a command.
    """
    bad_ending = r"|[|\s]$" if isinstance(audio, Path) else ""
    return not re.search(r"[\n\r\udc80-\udcff]" + bad_ending, str(audio))
