"""Chooses where to cut a run of words into segments."""

from collections.abc import Sequence
from typing import NamedTuple

from ballast.decode.documents.passages import Break

_SHORTEST_PAUSE = 0.1  # seconds
_GOOD_PAUSE, _LONGEST_PAUSE = 0.4, 3.0  # a segment never spans a longer one
_MARGIN = 0.25  # seconds of a pause that a segment takes with it, at most
_CUT_COSTS = {Break.SENTENCE: 0.5, Break.CLAUSE: 2.0, Break.NONE: 3.5}
_SHORT_PAUSE_COST, _LOST_WORD_COST = 3.0, 10.0


class Limits(NamedTuple):
    """The lengths that a segment may have, in seconds."""

    shortest: float = 1.0
    longest: float = 20.0


class Place(NamedTuple):
    """A place between two words, or at an end of their run: from the sound before to the sound after."""

    start: float
    end: float
    kind: Break


class Cut(NamedTuple):
    """A segment with the words `first` up to `stop` of its run."""

    first: int
    stop: int
    start: float
    end: float


def cut(places: Sequence[Place], limits: Limits) -> list[Cut]:
    """Returns the segments that keep the most words, with the best cuts. Word n lies after place n.

    Words are left out if they lie between no two pauses that are near enough, or far enough.
    """
    pauses = [place.end - place.start for place in places]
    margins = [min(_MARGIN, pause / 2) for pause in pauses]
    starts = [place.end - margin for place, margin in zip(places, margins, strict=True)]
    ends = [place.start + margin for place, margin in zip(places, margins, strict=True)]
    costs = [
        _CUT_COSTS[place.kind] + _SHORT_PAUSE_COST * max(0.0, 1 - pause / _GOOD_PAUSE)
        for place, pause in zip(places, pauses, strict=True)
    ]
    # For each place: the least cost of the words before it, and the start of the segment it ends, if any.
    best: list[tuple[float, int | None]] = [(0.0, None)]
    for stop in range(1, len(places)):
        choice: tuple[float, int | None] = best[-1][0] + _LOST_WORD_COST, None
        for first in range(stop - 1, -1, -1) if pauses[stop] >= _SHORTEST_PAUSE else ():
            if (seconds := ends[stop] - starts[first]) > limits.longest:
                break
            if pauses[first] >= _SHORTEST_PAUSE and seconds >= limits.shortest:
                cost = best[first][0] + (costs[first] + costs[stop]) / 2
                choice = (cost, first) if cost < choice[0] else choice
            if pauses[first] > _LONGEST_PAUSE:
                break
        best.append(choice)
    cuts, stop = [], len(places) - 1
    while stop:
        if (start := best[stop][1]) is not None:
            cuts.append(Cut(start, stop, starts[start], ends[stop]))
        stop = stop - 1 if start is None else start
    return cuts[::-1]
