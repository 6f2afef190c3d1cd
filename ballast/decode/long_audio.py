"""Runs a model over audio of any length in bounded memory.

The model sees overlapping windows. Their outputs are joined, and then cut at pauses for the search.
"""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ballast.data.corpus.audio import AudioStream
from ballast.decode.recogniser import Recogniser
from ballast.text.lang import BLANK_ID

WHOLE_SECONDS = 30  # a file up to this long is one utterance
_SHORTEST_WINDOW = 4.0
_SEAM_FRAMES = 5


def stretches(path: Path, recognise: Recogniser, long_seconds: float | None) -> Iterator[tuple[int, Tensor]]:
    """Yields the first frame and the log probabilities (T, V) of stretches about as long as an utterance.

    A model does best on the lengths that it was trained on, so `long_seconds` sizes the windows.
    """
    seconds = min(max(long_seconds or WHOLE_SECONDS, _SHORTEST_WINDOW), WHOLE_SECONDS)
    size = max(12, round(seconds / recognise.frame_seconds))
    pending, first = torch.zeros(0, len(recognise.lang.tokens)), 0
    for part in _joined_windows(path, recognise, size):
        while len(pending) >= 2 * size:
            cut = size // 2 + _longest_pause(pending[size // 2 : 2 * size], recognise.lang.space)
            yield first, pending[:cut]
            pending, first = pending[cut:], first + cut
        pending = torch.cat([pending, part])
    yield first, pending


def _joined_windows(path: Path, recognise: Recogniser, size: int) -> Iterator[Tensor]:
    """Runs the model on half-overlapping windows of `size` output frames, and yields their scores in parts.

    Each frame comes once, from the window in whose middle it lies. A file of one window comes in one part.
    """
    hop, factor = size // 2, max(1, round(recognise.subsampling))
    outputs = (
        recognise([recognise.front_end(samples, rate)])[0].cpu()
        for samples, rate in _windows(
            path, size * factor, hop * factor, recognise.front_end.frames_per_second
        )
    )
    window, start = next(outputs), 0
    for following in outputs:
        seam = _quietest_seam(window[hop:], following)
        yield window[start : hop + seam]
        window, start = following, seam
    yield window[start:]


def _windows(path: Path, size: int, hop: int, frames_per_second: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yields the samples of each window of an audio file, with the sample rate.

    `size` and `hop` count feature frames. The last window takes in a remainder that is too short for another.
    """
    with AudioStream(path) as stream:
        rate, count = stream.rate, 0
        length = round(size * rate / frames_per_second)
        samples = stream.read(WHOLE_SECONDS * rate + 1)
        is_long = len(samples) > WHOLE_SECONDS * rate
        while is_long:
            # From absolute positions, since a hop need not be a whole number of samples.
            step = int(np.diff(np.round(np.array([count, count + 1]) * hop * rate / frames_per_second))[0])
            samples = np.concatenate([samples, stream.read(max(0, length + step - len(samples)))])
            if len(samples) < length + step:
                break
            yield samples[:length], rate
            samples, count = samples[step:], count + 1
        yield samples, rate


def _quietest_seam(before: Tensor, after: Tensor) -> int:
    """Returns the frame of their overlap at which to switch from one window's scores to the next one's.

    Two windows may place a token a frame or two apart, so they are joined where both are blank.
    """
    shared = min(len(before), len(after))
    if not shared:
        return 0
    blank = before[:shared, BLANK_ID].exp() + after[:shared, BLANK_ID].exp()
    around = F.avg_pool1d(blank[None], _SEAM_FRAMES, stride=1, padding=_SEAM_FRAMES // 2)[0]
    off_centre = torch.linspace(-1, 1, shared).square()  # a window has little context at its edge
    return int((around - off_centre).argmax())


def _longest_pause(log_probs: Tensor, space: int | None) -> int:
    """Returns the middle frame of the longest run of blanks and spaces, or the length if there is none."""
    is_pause = [label in (BLANK_ID, space) for label in log_probs.argmax(dim=-1).tolist()]
    pauses = [list(frames) for pause, frames in groupby(range(len(is_pause)), is_pause.__getitem__) if pause]
    longest = max(pauses, key=len, default=[len(is_pause)])
    return longest[len(longest) // 2]
