"""Timed words as CTM, as subtitles and as a TextGrid."""

import html
import re
from collections.abc import Iterator, Sequence

from ballast.decode.words import Word
from ballast.text.normalisation import is_unspaced

_CUE_CHARACTERS, _CUE_SECONDS, _PAUSE = 42, 6.0, 1.0
_LEAD, _HOLD = 0.2, 0.5  # seconds that a cue shows before and after its words, where there is room
_SRT_MARKUP = re.compile(r"[<\\]|&(?=#?\w+;)|-(?=->)")
_WIDE_BRACES = str.maketrans("{}", "\uff5b\uff5d")


def ctm_lines(recording: str, words: Sequence[Word], channel: int = 1) -> Iterator[str]:
    """Yields a CTM line for each word: recording, channel, start, duration, word and confidence."""
    name = "_".join(recording.split())
    for word in words:
        times = f"{word.start:.2f} {word.end - word.start:.2f}"
        yield f"{name} {channel} {times} {word.text} {word.confidence:.2f}"


def srt_lines(words: Sequence[Word]) -> Iterator[str]:
    """Yields the lines of a SubRip file.

    The format has no escapes, so an invisible word joiner breaks up whatever a player would take for markup.
    Players hide all that stands in braces, and those become the full-width ones.
    """
    for number, (start, end, text) in enumerate(_cues(words), start=1):
        plain = _SRT_MARKUP.sub("\\g<0>\u2060", text).translate(_WIDE_BRACES)
        yield from (str(number), f"{_clock(start)} --> {_clock(end)}", plain, "")


def vtt_lines(words: Sequence[Word]) -> Iterator[str]:
    """Yields the lines of a WebVTT file."""
    yield from ("WEBVTT", "")
    for start, end, text in _cues(words):
        escaped = html.escape(text, quote=False).replace("{", "&#123;")
        yield from (f"{_clock(start)} --> {_clock(end)}".replace(",", "."), escaped, "")


def textgrid_lines(words: Sequence[Word], seconds: float) -> Iterator[str]:
    """Yields the lines of a TextGrid in Praat's long form, with one tier of words and the pauses between."""
    intervals, reached = [], 0.0
    for word in words:
        if word.start > reached:
            intervals.append((reached, reached := word.start, ""))
        intervals.append((reached, reached := max(word.end, round(reached + 0.001, 3)), word.text))
    if (end := max(round(seconds, 3), reached, 0.001)) > reached:
        intervals.append((reached, end, ""))
    yield from ('File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {end}")
    yield from ("tiers? <exists>", "size = 1", "item []:", "    item [1]:")
    tier = ['class = "IntervalTier"', 'name = "words"', "xmin = 0", f"xmax = {end}"]
    yield from (f"        {line}" for line in [*tier, f"intervals: size = {len(intervals)}"])
    for number, (start, stop, text) in enumerate(intervals, start=1):
        quoted = text.replace('"', '""')
        yield f"        intervals [{number}]:"
        yield from (
            f"            {line}" for line in (f"xmin = {start}", f"xmax = {stop}", f'text = "{quoted}"')
        )


def _cues(words: Sequence[Word]) -> Iterator[tuple[float, float, str]]:
    """Groups words into cues, and yields the times and the text of each."""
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
        yield start, shown_until, space.join(word.text for word in cue)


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
