"""The best CTC path for some words, which may pass over words and over speech at a price.

A cost is the log probability that a frame loses against its best class. Between two words, the path may enter
a state that takes any speech, or jump over words. Both are cheapest where a sentence ends.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ballast.decode.documents.passages import Break
from ballast.text.lang import BLANK_ID

MOST_COST = 6.0  # of a frame, so that a model that is too sure of itself counts as any other
SPEECH_COST = 2.0  # of a heard token that the text lacks
_SKIP_COST = 0.5  # of a token that is not spoken
_GAP_COSTS = {Break.NONE: 8.0, Break.CLAUSE: 6.0, Break.SENTENCE: 4.0}  # of starting either kind of gap
OTHER_SPEECH = -1


class GappedPath(NamedTuple):
    """For each frame, its class or `OTHER_SPEECH`, and the number of its word or -1; and the path's cost."""

    classes: np.ndarray
    words: np.ndarray
    cost: float


def gapped_path(
    costs: np.ndarray, other: np.ndarray, words: Sequence[Sequence[int]], breaks: Sequence[Break]
) -> GappedPath:
    """Aligns the labels of `words` with `costs` (T, V + 1), whose last column is infinite.

    `other` (T,) is what each frame costs as speech that the text lacks. `breaks` has an entry before each
    word, and one after the last. A word without labels is always passed over.
    """
    graph = _Graph(words, breaks)
    joints, opening, leap = graph.joints, graph.opening, graph.leap
    # Row t holds the scores before frame t. Two states lie before the first, for the shifts.
    states = np.full((len(costs) + 1, len(graph.classes) + 2), np.inf, np.float32)
    gaps = np.full((len(costs) + 1, len(joints)), np.inf, np.float32)
    states[0, joints + 2] = graph.after_skips(np.where(np.arange(len(joints)), np.inf, 0))
    for time, frame in enumerate(costs):
        before = states[time]
        arrived = graph.after_skips(np.minimum(before[joints + 2], gaps[time]))
        best = np.minimum(np.minimum(before[2:], before[1:-1]), before[:-2] + leap)
        gaps[time + 1] = np.minimum(gaps[time], best[joints] + opening) + other[time]
        best[joints] = np.minimum(best[joints], arrived)
        np.add(best, frame[graph.classes], out=states[time + 1, 2:])
    return graph.trace(states, gaps)


class _Graph:
    """CTC's states, with a blank around every label. The blanks between words are the joints."""

    def __init__(self, words: Sequence[Sequence[int]], breaks: Sequence[Break]) -> None:
        labels = np.array([label for word in words for label in word or [BLANK_ID]], np.int64)
        lengths = np.array([len(word) or 1 for word in words], np.int64)
        self.classes = np.zeros(2 * len(labels) + 1, np.int64)
        self.classes[1::2] = np.where(labels == BLANK_ID, -1, labels)
        self.leap = np.full(len(self.classes), np.inf, np.float32)
        self.leap[3::2][labels[1:] != labels[:-1]] = 0
        self.joints = 2 * np.concatenate([[0], np.cumsum(lengths)])
        self.word_of = np.full(len(self.classes), -1)
        self.word_of[1::2] = np.repeat(np.arange(len(words)), lengths)
        self.opening = np.array([_GAP_COSTS[kind] for kind in breaks], np.float32)
        passed = (_SKIP_COST * self.joints / 2).astype(np.float32)
        self._leaving, self._landing = self.opening / 2 - passed, self.opening / 2 + passed

    def after_skips(self, scores: np.ndarray) -> np.ndarray:
        """Returns the score of each joint, given that words may be passed over on the way to it."""
        return np.minimum(scores, np.minimum.accumulate(scores + self._leaving) + self._landing)

    def trace(self, states: np.ndarray, gaps: np.ndarray) -> GappedPath:
        """Follows the best path back through the scores. A state is a number, and a gap is ~its joint."""
        joint_of = {int(state): joint for joint, state in enumerate(self.joints)}
        time, last = len(states) - 1, len(self.joints) - 1
        state, cost = min(
            self._by_step(states[time], int(self.joints[last]), 2),
            self._by_joint(states[time], gaps[time], last),
            key=_score,
        )
        path = np.zeros(time, np.int64)
        while time:
            time -= 1
            path[time] = state
            if state < 0:
                entered, score = self._by_step(states[time], int(self.joints[~state]), 2)
                state = state if gaps[time, ~state] <= score + self.opening[~state] else entered
                continue
            way = self._by_step(states[time], state, 2 if self.leap[state] else 3)
            if state in joint_of:
                way = min(way, self._by_joint(states[time], gaps[time], joint_of[state]), key=_score)
            state = way[0]
        is_gap, inside = path < 0, path.clip(min=0)
        return GappedPath(
            np.where(is_gap, OTHER_SPEECH, self.classes[inside]),
            np.where(is_gap, -1, self.word_of[inside]),
            cost,
        )

    @staticmethod
    def _by_step(scores: np.ndarray, state: int, ways: int) -> tuple[int, float]:
        """Returns the best of `state` and the states just before it, `ways` in all, with its score."""
        options = scores[state + 3 - ways : state + 3].tolist()[::-1]
        return state - options.index(best := min(options)), best

    def _by_joint(self, scores: np.ndarray, gaps: np.ndarray, joint: int) -> tuple[int, float]:
        """Returns the best joint or gap from which to reach `joint`, with its score on arriving."""
        blanks = scores[self.joints[: joint + 1] + 2]
        own = np.minimum(blanks, gaps[: joint + 1])
        arriving = own + self._leaving[: joint + 1] + self._landing[joint]
        arriving[joint] = own[joint]
        source = int(arriving.argmin())
        return int(self.joints[source]) if blanks[source] <= gaps[source] else ~source, float(
            arriving[source]
        )


def _score(way: tuple[int, float]) -> float:
    return way[1]
