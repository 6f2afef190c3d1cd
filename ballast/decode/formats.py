"""Timed words as CTM and as SubRip subtitles."""

import html
from collections.abc import Iterator, Sequence

from ballast.decode.words import Word
from ballast.text.normalisation import is_unspaced

_CUE_CHARACTERS, _CUE_SECONDS, _PAUSE = 42, 6.0, 1.0
_LEAD, _HOLD = 0.2, 0.5  # seconds that a cue shows before and after its words, where there is room


def ctm_lines(recording: str, words: Sequence[Word], channel: int = 1) -> Iterator[str]:
    """Yields a CTM line for each word: recording, channel, start, duration, word and confidence."""
    name = "_".join(recording.split())
    for word in words:
        times = f"{word.start:.2f} {word.end - word.start:.2f}"
        yield f"{name} {channel} {times} {word.text} {word.confidence:.2f}"


def srt_lines(words: Sequence[Word]) -> Iterator[str]:
    """Groups words into subtitle cues, and yields the lines of a SubRip file."""
    cues: list[list[Word]] = []
    for word in words:
        if cues and _fits(cues[-1], word):
            cues[-1].append(word)
        else:
            cues.append([word])
    space, shown_until = "" if is_unspaced(word.text for word in words) else " ", 0.0
    for number, cue in enumerate(cues, start=1):
        start, end = max(shown_until, cue[0].start - _LEAD), cue[-1].end + _HOLD
        shown_until = min(end, cues[number][0].start) if number < len(cues) else end
        text = space.join(word.text for word in cue)
        # Players take <unk> for a tag and hide it.
        yield from (str(number), f"{_clock(start)} --> {_clock(shown_until)}", _as_text(text), "")


def _as_text(text: str) -> str:
    return html.escape(text, quote=False) if "<" in text else text


def _fits(cue: list[Word], word: Word) -> bool:
    characters = sum(len(each.text) + 1 for each in cue) + len(word.text)
    return (
        characters <= _CUE_CHARACTERS
        and word.end - cue[0].start <= _CUE_SECONDS
        and word.start - cue[-1].end < _PAUSE
    )


def _clock(seconds: float) -> str:
    whole, thousandths = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02},{thousandths:03}"
