"""CTC's best path for a known target. It needs no k2."""

import numpy as np

from ballast.criteria.frames import Target


def forced_path(log_probs: np.ndarray, target: Target) -> tuple[list[int], float]:
    """log_probs (T, V), with enough frames for `target` -> the class of each frame, and their score."""
    classes = np.zeros(2 * len(target) + 1, dtype=np.int64)  # the states: blanks around every label
    classes[1::2] = target
    leap = np.full(len(classes), -np.inf)  # over the blank before, which equal neighbours need
    leap[3::2][classes[3::2] != classes[1:-2:2]] = 0
    scores = np.full(len(classes) + 2, -np.inf)  # with two states before the first, for the shifts
    scores[2] = 0
    steps = np.zeros((len(log_probs), len(classes)), dtype=np.int8)
    for time, frame in enumerate(log_probs):
        options = np.stack([scores[2:], scores[1:-1], scores[:-2] + leap])
        steps[time], scores[2:] = options.argmax(axis=0), options.max(axis=0) + frame[classes]
    state = len(classes) - 1 - int(scores[-2] > scores[-1])
    path, score = [], float(scores[state + 2])
    for row in steps[::-1]:
        path.append(int(classes[state]))
        state -= int(row[state])
    return path[::-1], score
