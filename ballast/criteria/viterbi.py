"""Forced alignment for CTC, by the Viterbi algorithm. It needs no k2."""

import numpy as np

from ballast.criteria.frames import Target


def forced_path(log_probs: np.ndarray, target: Target) -> tuple[list[int], float]:
    """Returns the class of each frame on the best CTC path for `target`, and that path's log probability.

    `log_probs` (T, V) must have enough frames for the target.
    """
    classes = np.zeros(2 * len(target) + 1, dtype=np.int64)  # the states: blanks around every label
    classes[1::2] = target
    leap = np.full(len(classes), -np.inf)  # skips a blank, which is barred between equal labels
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
