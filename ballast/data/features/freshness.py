"""Whether a folder's features, and the labels beside them, still match the data that they came from."""

import json
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import astuple
from itertools import islice
from pathlib import Path

from ballast.data.corpus.audio import AUDIO_SUFFIXES
from ballast.data.corpus.inspection import MEASUREMENTS_FILE
from ballast.data.corpus.matrices import archive_of
from ballast.data.corpus.utterances import Command, Utterance
from ballast.data.features.feature_set import FEATURES_INFO, is_derived, read_originals
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import Change, Fingerprint, Origin, follow, path_from, read_origin, sources_of

FINGERPRINTS_FILE = "fingerprints.jsonl"
RELABELLING_STAGE = 4  # new transcripts or speakers need no new features
_LABEL_TABLES = ("text", "utt2spk")
_ALL_SPEEDS = "_sp"


def features_origin(data: Path) -> Origin:
    """Returns the record for the features of the data directory `data`. Transcripts play no part in them."""
    return Origin(sources_of(data, 2, _audio_tables(data)))


def derived_origin(folder: Path, data: Path, stage: int, always_relative: bool = False) -> Origin:
    """Returns the record for `folder`, which `stage` makes from the features and the labels of `data`."""
    features = [
        *([] if is_derived(data) else _audio_tables(data)),
        data / MEASUREMENTS_FILE,
        data / "utt2num_frames",
    ]
    labels = [data / name for name in _LABEL_TABLES]
    sources = sources_of(folder, stage, features, always_relative)
    sources += sources_of(folder, max(stage, RELABELLING_STAGE), labels, always_relative)
    return Origin(sources, data=path_from(folder, data, always_relative))


def feature_changes(folder: Path, most_recordings: int | None = None) -> Iterator[Change]:
    """Yields what has changed under a folder with features, all the way back to the recordings.

    Of more recordings than `most_recordings`, it looks at about that many, from all over the corpus.
    """
    if derived := read_origin(folder / INFO_FILE):
        if derived.data:
            yield from feature_changes(follow(folder, derived.data), most_recordings)
        yield from derived.changes(folder)
    elif origin := read_origin(folder / FEATURES_INFO):
        yield from origin.changes(folder, folder / FEATURES_INFO)
        changed = _changed_recordings(folder / FINGERPRINTS_FILE, most_recordings)
        yield from (Change(path, folder / FEATURES_INFO, 2) for path in islice(changed, 1))
    elif is_derived(folder) and folder.name.endswith(_ALL_SPEEDS) and not most_recordings:
        # An earlier release left no record, but it did leave a copy of the transcripts that it was given.
        # Comparing those is too slow for a quick check.
        text = folder.with_name(folder.name.removesuffix(_ALL_SPEEDS)) / "text"
        if text.exists() and _words(text.parent) != _words(folder):
            yield Change(text, folder, 2)


def files_of(utterance: Utterance) -> list[Path]:
    """Returns the files that an utterance's features come from, as far as they can be known."""
    if utterance.features:
        return [archive_of(utterance.features)]
    if isinstance(utterance.audio, Command):
        return _audio_named_in(utterance.audio)
    return [utterance.audio] if utterance.audio else []


def fingerprint_lines(utterances: Iterable[Utterance], seen: set[Path]) -> Iterator[str]:
    """Yields a line of `FINGERPRINTS_FILE` for each of the utterances' files, and adds them to `seen`."""
    for utterance in utterances:
        for path in files_of(utterance):
            if path not in seen:
                seen.add(path)
                yield json.dumps([str(path), *astuple(Fingerprint.of(path, trusts_time=True))])


def _words(folder: Path) -> dict[str, str]:
    return {utt: utterance.text for utt, utterance in read_originals(folder).items()}


def _audio_tables(data: Path) -> list[Path]:
    is_given = not (data / "wav.scp").exists()
    return [data / "wav.scp", data / ("feats.scp" if is_given else "segments")]


def _changed_recordings(table: Path, most: int | None) -> Iterator[Path]:
    with suppress(FileNotFoundError), table.open("rb") as lines:
        spacing = 1 + sum(1 for _ in lines) // most if most else 1
        lines.seek(0)
        for path, *fingerprint in map(json.loads, islice(lines, 0, None, spacing)):
            if Fingerprint(*fingerprint).differs_from(Path(path)):
                yield Path(path)


def _audio_named_in(command: Command) -> list[Path]:
    """Returns the audio files among the words of a pipeline. Anything more may write files too."""
    try:
        words = shlex.split(command.line)
    except ValueError:
        return []
    base, words = (Path(words[1]), words[3:]) if words[:3:2] == ["cd", "&&"] else (Path.cwd(), words)
    if any(mark in word for word in words for mark in ("&&", ";", ">")):
        return []
    return [base / word for word in words if Path(word).suffix.lower() in AUDIO_SUFFIXES]
