"""Transcripts with times: SRT and WebVTT subtitles, NIST's STM, Praat's TextGrid and ELAN."""

import codecs
import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ballast.data.corpus.sources.cells import parse_time
from ballast.errors import InputError, some_of
from ballast.storage.files import read_lines, read_text
from ballast.system.extras import import_extra

_TIMING = re.compile(r"\s*([\d:.,]+)\s*-->\s*([\d:.,]+)(\s.*)?")
_MARKUP = re.compile(r"</?(?:[biuc]|v|lang|ruby|rt|font)\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)
_VOICE = re.compile(r"<v(?:\.\S+)?\s([^<>]+)>")


class Cue(NamedTuple):
    """A stretch of time and its text."""

    start: float
    end: float
    text: str
    speaker: str = ""
    tier: str = ""
    channel: str = ""
    recording: str = ""  # in a file that covers several


class AmbiguousTiers(InputError):
    """An error that the user must settle for the whole corpus."""


def read_cues(path: Path, tiers: Sequence[str]) -> list[Cue]:
    """Returns the cues that have text, from the tiers that match the patterns `tiers`."""
    cues = [cue for cue in _READERS[path.suffix.lower()](path) if cue.text.strip()]
    if not (found := list(dict.fromkeys(cue.tier for cue in cues if cue.tier))):
        return cues
    if not tiers and len(found) > 1:
        raise AmbiguousTiers(
            f"{path} has several tiers ({some_of(found, 10)}); choose those with transcripts, "
            f"as in --set \"source.tiers=['{found[0]}']\"."
        )
    if not (chosen := [tier for tier in found if not tiers or matches(tier, tiers)]):
        raise InputError(f"{path} has none of source.tiers, but {some_of(found, 10)}.")
    return [cue._replace(tier=cue.tier if len(chosen) > 1 else "") for cue in cues if cue.tier in chosen]


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _subtitles(path: Path) -> Iterator[Cue]:
    """Reads SRT or WebVTT. (pysubs2 would take WebVTT's notes and a damaged cue for the text before them.)"""
    blocks: list[list[tuple[int, str]]] = []
    last = -1
    for number, line in read_lines(path):
        if "-->" in line and blocks and any("-->" in earlier for _, earlier in blocks[-1]):
            blocks.append([blocks[-1].pop()] if blocks[-1][-1][1].strip().isdecimal() else [])
        elif number > last + 1 and not (blocks and "-->" in blocks[-1][-1][1] and "<c>" in line):
            blocks.append([])
        blocks[-1].append((last := number, line.strip()))
    is_rolling = any("<c>" in line for block in blocks for _, line in block)
    shown: list[str] = []
    for block in blocks:
        at = next((place for place, (_, line) in enumerate(block) if "->" in line), None)
        if at is None and (not block or not block[0][1].isdecimal()) and path.suffix.lower() == ".vtt":
            continue  # its header, a note or a style
        number, line = block[at or 0]
        start, end = (
            map(parse_time, timing.groups()[:2]) if (timing := _TIMING.fullmatch(line)) else (None,) * 2
        )
        if start is None or end is None:
            raise InputError(
                f"{path}:{number} should be a cue, with times as in 00:01:02,500 --> 00:01:04,000."
            )
        marked = [line for _, line in block[(at or 0) + 1 :]]
        lines = [html.unescape(_MARKUP.sub("", line)).strip() for line in marked]
        # YouTube's own captions repeat each line above the next.
        new, shown = lines[1:] if is_rolling and lines[:1] == shown[-1:] else lines, lines or shown
        voices = set(_VOICE.findall(" ".join(marked)))
        text = " ".join(re.sub(r"^[-–] ", "", line) for line in new)  # noqa: RUF001 (it marks a turn)
        yield Cue(start, end, text, voices.pop() if len(voices) == 1 else "")


def _stm(path: Path) -> Iterator[Cue]:
    for number, line in read_lines(path):
        if line.lstrip().startswith(";;"):
            continue
        fields = line.split()
        start, end = map(parse_time, fields[3:5]) if len(fields) >= 5 else (None, None)
        if start is None or end is None:
            raise InputError(f"{path}:{number} should be 'recording channel speaker start end words'.")
        text = re.sub(r"^<[^<>\s]*,[^<>\s]*>|^<[oO]>", "", " ".join(fields[5:]))  # the labels of its subsets
        if text.strip().lower() != "ignore_time_segment_in_scoring":
            yield Cue(start, end, text, speaker=fields[2], channel=fields[1], recording=fields[0])


def _textgrid(path: Path) -> list[Cue]:
    library, content = import_extra("praatio.utilities.textgrid_io", str(path)), path.read_bytes()
    # Praat itself writes UTF-16 as soon as a text has a letter beyond ASCII.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = None if is_wide else read_text(path)
    try:
        # Without a last line break, the library would lose the last interval.
        tiers = library.parseTextgridStr((text or content.decode("utf-16")) + "\n", False)["tiers"]
        return [
            Cue(float(start), float(end), words, tier=tier["name"] or "?")
            for tier in tiers
            if tier["class"] == "IntervalTier"
            for start, end, words in tier["entries"]
        ]
    except Exception as error:  # its parser raises whatever it stumbles into
        raise InputError(f"{path} is not a TextGrid ({error}); save it from Praat as a text file.") from None


def _elan(path: Path) -> Iterator[Cue]:
    """Reads ELAN's XML. Annotations that depend on one with times, such as its words, are joined."""
    try:
        root = ElementTree.fromstring(read_text(path, 100_000_000))
        times = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
        notes = {note.get("ANNOTATION_ID"): note for note in root.iterfind("TIER/ANNOTATION/*")}
        for tier in root.iter("TIER"):
            texts, start = defaultdict(list), None
            for note in tier.iterfind("ANNOTATION/*"):
                timed = note
                for _ in range(100):  # more links than that are a circle
                    if not (parent := timed.get("ANNOTATION_REF")):
                        break
                    timed = notes[parent]
                # The parts of an annotation that is subdivided need not have times of their own.
                start = times[timed.get("TIME_SLOT_REF1")] or start
                texts[start].append(
                    (note.findtext("ANNOTATION_VALUE", ""), times[timed.get("TIME_SLOT_REF2")])
                )
            for start, parts in texts.items():
                if start and (end := parts[-1][1]):
                    names = tier.get("PARTICIPANT", ""), tier.get("TIER_ID", "?")
                    yield Cue(int(start) / 1000, int(end) / 1000, " ".join(text for text, _ in parts), *names)
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not as ELAN writes it ({error}); save it there again.") from None


_READERS: dict[str, Callable[[Path], Iterable[Cue]]] = {
    ".textgrid": _textgrid,
    ".eaf": _elan,
    ".stm": _stm,
    ".vtt": _subtitles,
    ".srt": _subtitles,
}
TIMED_SUFFIXES = tuple(_READERS)  # the preferred one first
