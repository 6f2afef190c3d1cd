"""Widens words from the frames that emit their tokens to the sound that they make.

CTC emits a token somewhere within its sound, and blank around it. So between two words there is either a
pause, whose ends the audio's level shows, or else only a border, which lies between their emissions.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ballast.decode.loudness import LEVELS_PER_SECOND
from ballast.decode.words import Word

_BLOCK_SECONDS = 20  # in which the levels of noise and of speech are taken to stay the same
_THRESHOLD = 0.3  # of the way from the first to the second
_SHORTEST_PAUSE = 0.095  # seconds; the closure of a stop is shorter
_WIDE_GAP = 0.15  # seconds between emissions
_LAG = 0.02  # seconds by which emissions trail their sound
_REACH = 0.6  # seconds by which a word may be widened at each end


def cover(words: Sequence[Word], levels: np.ndarray, offset: float = 0.0) -> list[Word]:
    """Returns the words with times that cover their sound. A `Meter`'s `levels` start at `offset`."""
    if not words or not len(levels):
        return list(words)
    pauses = _quiet_stretches(levels) / LEVELS_PER_SECOND + offset  # (N, 2)
    first, last = offset, offset + len(levels) / LEVELS_PER_SECOND
    starts, ends = [], []
    for before, after in zip([None, *words], [*words, None], strict=True):
        low, high = before.end if before else first, after.start if after else last
        # A word's first token may come just before its sound, and its last one just after.
        earliest = (before.start + before.end) / 2 if before else first
        latest = (after.start + after.end) / 2 if after else last
        near = pauses[
            np.searchsorted(pauses[:, 1], low - _LAG, "right") : np.searchsorted(pauses[:, 0], high - _LAG)
        ]
        # Far from both emissions, as where a token is a whole word, a brief dip is the best sign of a border.
        is_wide = not (before and after) or high - low > _WIDE_GAP
        near = near[
            np.diff(near)[:, 0] >= min(_SHORTEST_PAUSE, np.diff(near).max(initial=0) if is_wide else 1)
        ]
        if len(near):
            end, start = near[0, 0], near[-1, 1]
        elif before and after:
            end = start = (low + high) / 2 - _LAG
        else:
            end, start = high, low
        end = min(max(end, earliest), low + _REACH, latest)
        ends.append(end)
        starts.append(max(min(start, latest), high - _REACH, end if before else first))
    return [
        replace(word, start=round(float(start), 3), end=round(float(max(end, start + 0.01)), 3))
        for word, start, end in zip(words, starts, ends[1:], strict=False)
    ]


def _quiet_stretches(levels: np.ndarray) -> np.ndarray:
    """Returns the first level of each quiet stretch, and the one after its last (N, 2)."""
    smooth = np.convolve(np.pad(levels, 1, "edge"), np.ones(3) / 3, "valid")
    blocks = np.array_split(smooth, max(1, len(smooth) // (_BLOCK_SECONDS * LEVELS_PER_SECOND)))
    is_quiet = np.concatenate([block < _threshold(block) for block in blocks])
    return np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2)


def _threshold(levels: np.ndarray) -> float:
    noise, speech = np.percentile(levels, [5, 95])
    noise = max(noise, speech - 50)  # digital silence is no measure of the noise
    return float(noise + _THRESHOLD * (speech - noise))
