"""Stand-ins in the language model for words that it does not know.

flashlight takes a word's score only from the model. So stage 7 adds a unigram for each of a range of costs,
and a hotword or an unknown word is scored as the one whose cost it should have.
"""

from collections.abc import Iterable
from itertools import chain

from ballast.text.lm.arpa import Entry

COSTS = [step / 2 for step in range(1, 61)]  # as -log10 of a probability
STAND_INS = [f"<cost:{cost:g}>" for cost in COSTS]


def with_stand_ins(entries: Iterable[Entry]) -> Iterable[Entry]:
    return chain((((name,), -cost, 0.0) for name, cost in zip(STAND_INS, COSTS, strict=True)), entries)


def nearest_cost(cost: float) -> int:
    """Returns the place in `COSTS` of the one that is nearest."""
    return min(max(round(2 * cost), 1), len(COSTS)) - 1
