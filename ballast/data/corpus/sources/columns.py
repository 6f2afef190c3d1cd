"""What the columns of a list mean: by their names, or as the user says in `source.columns`."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ballast.errors import InputError, some_of, suggest

TIMES = ("start", "end", "duration")
# If a list has several names of one field, the first of them here is used.
_NAMES = {
    "path": "audio_filepath path audio_path audio audio_file wav wav_path wav_filename file_path "
    "file_name file",
    "text": "text txt sentence transcript transcription wrd words",
    "text_path": "text_filepath text_path transcript_path",
    "id": "utt_id utterance_id utt key id",
    "speaker": "speaker speaker_id spk spk_id client_id",
    "channel": "channel channel_id channel_selector chan",
    "start": "offset start start_time time_start begin begin_time onset segment_start",
    "end": "end end_time time_end stop stop_time segment_end",
    "duration": "duration dur length",
}
# The endings that give a time's unit.
_UNITS = {"seconds": "s sec secs seconds", "ms": "ms msec millis milliseconds", "samples": "sample samples"}
_MEANINGS = [
    *_NAMES,
    *(f"{time}_{unit}" for time in TIMES for unit in _UNITS),
    *("channel_from_0", "channel_from_1", "ignore"),
]
_MAY_CUT_AUDIO = re.compile(
    r"\b(start|beg(in)?|end|stop|finish|offset|onset|from|to|time(stamp|code)?|[tx]m(in|ax)|t[012]"
    r"|segments|ch(an(nel)?)?|track|side)\d?\b"
)


class Column(NamedTuple):
    """A column of a list. `unit` is that of a time or a channel, where it is known."""

    name: str
    unit: str = ""


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower() or name


_KNOWN = {
    _plain(name) + ending: (field, unit)
    for field, names in _NAMES.items()
    for name in names.split()
    for unit, endings in [("", ""), *(_UNITS.items() if field in TIMES else ())]
    for ending in endings.split() or [""]
}
_RANKS = {name: rank for rank, name in enumerate(_KNOWN)}


class Columns:
    """The meanings of the columns called `names`. `told` is `source.columns`, which may count them from 1."""

    def __init__(self, names: Sequence[str], told: Mapping[str, str]) -> None:
        told = {_plain(name): _checked(meaning) for name, meaning in told.items()}
        said = {name: told.get(_plain(name), told.get(str(place))) for place, name in enumerate(names, 1)}
        self.fields: dict[str, Column] = {}
        for name, meaning in said.items():
            if meaning and meaning != "ignore":
                field, _, unit = (meaning, "", "") if meaning in _NAMES else meaning.partition("_")
                self.fields[field] = Column(name, unit)
        unsaid = [name for name in names if said[name] is None]
        for name in sorted((n for n in unsaid if _plain(n) in _KNOWN), key=lambda n: _RANKS[_plain(n)]):
            field, unit = _KNOWN[_plain(name)]
            self.fields.setdefault(field, Column(name, unit))
        self.unknown = [name for name in unsaid if _plain(name) not in _KNOWN]
        self._names = names

    @property
    def has_text(self) -> bool:
        return "text" in self.fields or "text_path" in self.fields

    def doubtful(self) -> list[str]:
        """Returns the unknown columns that may say which part of the audio a row means."""
        spaced = {name: re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower() for name in self.unknown}
        return [name for name, words in spaced.items() if _MAY_CUT_AUDIO.search(words)]

    def require(self, origin: str, needs_text: bool) -> None:
        """Raises `InputError` if no column has the audio, or none the transcript."""
        for field, what, is_there in [
            ("path", "audio path", "path" in self.fields),
            ("text", "transcript", self.has_text or not needs_text),
        ]:
            if not is_there:
                raise InputError(
                    f"{origin} has no {what} among its columns ({some_of(self._names, 6)}); call it "
                    f"'{field}', or {how_to_say(self.unknown, field)}."
                )


def how_to_say(names: Sequence[str], meaning: str) -> str:
    """Returns the advice to name the meaning of a column, with the last of `names` as its example."""
    name = _plain(names[-1])[:40] if names else "COLUMN"
    return f'say what a column means, as in --set "source.columns={{{name}: {meaning}}}"'


def _checked(meaning: str) -> str:
    if meaning not in _MEANINGS:
        raise InputError(
            f"source.columns does not know the meaning '{meaning}'; {suggest(meaning, _MEANINGS)}"
        )
    return meaning
