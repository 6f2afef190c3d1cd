"""Calibrates the confidences of words, by logistic regression on those of a dev set."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

Calibration = Sequence[float]  # a weight for each column of the evidence
_LEAST_OF_EACH = 10  # right and wrong words
_RIDGE, _STEPS = 1.0, 15
_BINS = (0, 0.25, 0.5, 0.65, 0.75, 0.85, 0.95, 1.001)


def evidence_of(peaks: Sequence[Sequence[float]], means: Sequence[float]) -> np.ndarray:
    """Returns what tells right words from wrong ones (words, 8), for the words of an utterance.

    For each word, `peaks` has the best log probability of each token, and `means` the mean over its frames.
    """

    def odds(log_probs: Sequence[float]) -> np.ndarray:
        probabilities = np.exp(np.nan_to_num(log_probs, nan=-30)).clip(1e-4, 1 - 1e-4)
        return np.log(probabilities / (1 - probabilities))

    least, sizes = odds(list(map(min, peaks))), np.log(list(map(len, peaks)))
    usual = odds([sum(each) / len(each) for each in peaks])
    around = np.pad(least, 1, "edge") if len(least) else np.zeros(2)  # errors come in runs
    columns = [np.ones(len(least)), least, usual, odds(means), sizes, usual * sizes, around[:-2], around[2:]]
    return np.stack(columns, axis=1)


def calibrated(evidence: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Returns the probability that each word is right."""
    return (1 + np.tanh(evidence @ np.array(calibration) / 2)) / 2


def fit_calibration(evidence: np.ndarray, is_right: np.ndarray) -> list[float] | None:
    """Fits the weights by Newton's method, or returns None if there are too few right or wrong words."""
    if min(is_right.sum(), (~is_right).sum()) < _LEAST_OF_EACH:
        return None
    weights = np.zeros(evidence.shape[1])
    ridge = _RIDGE * np.array([0.01, *np.ones(len(weights) - 1)])
    for _ in range(_STEPS):
        found = calibrated(evidence, weights.tolist())
        curvature = evidence.T * (found * (1 - found)) @ evidence + np.diag(ridge)
        weights += np.linalg.solve(curvature, evidence.T @ (is_right - found) - ridge * weights)
    return weights.round(5).tolist()


def describe_reliability(confidences: np.ndarray, is_right: np.ndarray) -> Iterator[str]:
    """Yields a table of how many of the words are right, by their confidence."""
    yield "confidence     words  right, %"
    for low, high in pairwise(_BINS):
        if (chosen := (low <= confidences) & (confidences < high)).any():
            yield f"{low:.2f} to {high:.2f} {chosen.sum():7} {100 * is_right[chosen].mean():9.1f}"
