"""Runs a model over audio of any length in bounded memory.

The model sees overlapping windows. Their outputs are joined, and then cut at pauses for the search.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ballast.decode.loudness import Samples
from ballast.decode.recogniser import Recogniser
from ballast.text.lang import BLANK_ID

WHOLE_SECONDS = 30  # a file up to this long is one utterance
_SHORTEST_WINDOW = 4.0
_OVERLAP_SECONDS = 5.0  # or half of a shorter window
_SEAM_FRAMES = 5


def all_scores(stream: Samples, recognise: Recogniser) -> np.ndarray:
    """Returns the log probabilities (T, V) of a whole recording, as float16."""
    return np.concatenate([part.half().numpy() for part in _joined_windows(stream, recognise)])


def stretches(stream: Samples, recognise: Recogniser) -> Iterator[tuple[int, Tensor]]:
    """Yields the first frame and the log probabilities (T, V) of stretches about as long as an utterance."""
    size = _window_frames(recognise)
    pending, first = torch.zeros(0, len(recognise.lang.tokens)), 0
    for part in _joined_windows(stream, recognise):
        while len(pending) >= 2 * size:
            cut = size // 2 + longest_pause(pending[size // 2 : 2 * size], recognise.lang.space)
            yield first, pending[:cut]
            pending, first = pending[cut:], first + cut
        pending = torch.cat([pending, part])
    yield first, pending


def _window_frames(recognise: Recogniser) -> int:
    """Returns a window's output frames. A model does best on the lengths that it was trained on."""
    seconds = min(max(recognise.saved.long_seconds or WHOLE_SECONDS, _SHORTEST_WINDOW), WHOLE_SECONDS)
    return max(12, round(seconds / recognise.frame_seconds))


def _joined_windows(stream: Samples, recognise: Recogniser) -> Iterator[Tensor]:
    """Runs the model on overlapping windows, and yields their scores in parts.

    Each frame comes once, from a window in which it has context. A file of one window comes in one part.
    """
    size, factor = _window_frames(recognise), max(1, round(recognise.subsampling))
    hop = max(size // 2, size - round(_OVERLAP_SECONDS / recognise.frame_seconds))
    outputs = (
        recognise([recognise.front_end(samples, stream.rate)])[0].cpu()
        for samples in _windows(stream, size * factor, hop * factor, recognise.front_end.frames_per_second)
    )
    window, start = next(outputs), 0
    for following in outputs:
        seam = _quietest_seam(window[hop:], following)
        yield window[start : hop + seam]
        window, start = following, seam
    yield window[start:]


def _windows(stream: Samples, size: int, hop: int, frames_per_second: int) -> Iterator[np.ndarray]:
    """Yields the samples of each window. `size` and `hop` count feature frames.

    The last window takes in a remainder that is shorter than the overlap.
    """
    rate, count = stream.rate, 0
    length = round(size * rate / frames_per_second)
    samples = stream.read(WHOLE_SECONDS * rate + 1)
    is_long = len(samples) > WHOLE_SECONDS * rate
    while is_long:
        # From absolute positions, since a hop need not be a whole number of samples.
        step = int(np.diff(np.round(np.array([count, count + 1]) * hop * rate / frames_per_second))[0])
        wanted = length + min(step, length - step)
        samples = np.concatenate([samples, stream.read(max(0, wanted - len(samples)))])
        if len(samples) < wanted:
            break
        yield samples[:length]
        samples, count = samples[step:], count + 1
    yield samples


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


def longest_pause(log_probs: Tensor, space: int | None) -> int:
    """Returns the middle frame of the longest run of blanks and spaces, or the length if there is none."""
    is_pause = [label in (BLANK_ID, space) for label in log_probs.argmax(dim=-1).tolist()]
    pauses = [list(frames) for pause, frames in groupby(range(len(is_pause)), is_pause.__getitem__) if pause]
    longest = max(pauses, key=len, default=[len(is_pause)])
    return longest[len(longest) // 2]
