"""Finds the transcript files that belong to each audio file of a folder."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ballast.data.corpus.audio import AUDIO_SUFFIXES, PLAIN_SUFFIXES

_LANGUAGE = re.compile(r"\.([a-z]{2,3}(?:[-_][A-Za-z0-9]{2,8})*)$")  # as in talk.en-GB.srt


def plain_name(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def recordings_among(files: Iterable[Path]) -> list[Path]:
    """Returns the audio files, less any video or the like whose sound has been saved beside it."""
    audio = [path for path in files if path.suffix.lower() in AUDIO_SUFFIXES]
    plain = {path.with_suffix("") for path in audio if path.suffix.lower() in PLAIN_SUFFIXES}
    return [p for p in audio if p.suffix.lower() in PLAIN_SUFFIXES or p.with_suffix("") not in plain]


def language_of(transcript: Path) -> str:
    """Returns the language in the name of subtitles, or ''."""
    match = _LANGUAGE.search(transcript.stem) if transcript.suffix.lower() in (".srt", ".vtt") else None
    return match[1] if match and match[0] not in AUDIO_SUFFIXES else ""


def pair(recordings: Iterable[Path], transcripts: Iterable[Path]) -> dict[Path, list[Path]]:
    """Gives each recording the transcripts of its name: those beside it, or else those in a parallel tree."""
    by_place, by_name = defaultdict(list), defaultdict(list)
    for path in transcripts:
        for name in {path.stem, path.stem.removesuffix(f".{language_of(path)}")}:
            by_place[path.parent, plain_name(name)].append(path)
    paired = {
        audio: by_place[audio.parent, plain_name(audio.stem)] + by_place[audio.parent, plain_name(audio.name)]
        for audio in recordings
    }
    taken = {path for paths in paired.values() for path in paths}
    for (folder, name), paths in by_place.items():
        if free := [path for path in paths if path not in taken]:
            by_name[name].append((folder, free))
    lacking = defaultdict(list)
    for audio in (audio for audio, paths in paired.items() if not paths):
        lacking[plain_name(audio.stem)].append(audio)
    for name, namesakes in lacking.items():
        # Where a name recurs, as in wav/ann/1.wav and wav/bob/1.wav, the folders must agree too.
        twins = defaultdict(list)
        for folder, paths in by_name[name]:
            for key in _with_a_part_left_open(folder):
                twins[key].append(paths)
        claims = defaultdict(set)
        for audio in namesakes:
            for key in _with_a_part_left_open(audio.parent):
                claims[key].add(audio.parent)
        is_unique = len(by_name[name]) == 1 == len({audio.parent for audio in namesakes})
        for audio in namesakes:
            if is_unique:
                paired[audio] = by_name[name][0][1]
            elif len(keys := [key for key in _with_a_part_left_open(audio.parent) if key in twins]) == 1:
                paired[audio] = twins[keys[0]][0] if len(twins[keys[0]]) == 1 == len(claims[keys[0]]) else []
    return paired


def _with_a_part_left_open(folder: Path) -> list[tuple[str, ...]]:
    parts = folder.parts
    return [(*parts[:at], "", *parts[at + 1 :]) for at in range(len(parts))]
