"""What a search returns for an utterance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ballast.storage.labels import Label

if TYPE_CHECKING:
    from torch import Tensor


class Hypothesis(NamedTuple):
    """A transcript, and the path through the frames that spells it."""

    text: str
    path: list[int]  # the class of each frame


class Fallback(Label):
    """What a search did after its beam had left no path."""

    WIDENED = "widened"
    GREEDY = "greedy"


@dataclass
class SearchResult:
    """The result for one utterance. `best` has a hypothesis for each trial of the plan, or just one."""

    best: list[Hypothesis]
    nbest: list[tuple[str, float]] = field(default_factory=list)  # with scores
    fallback: Fallback | None = None


# Takes each utterance's scores (T, V), as `Recogniser` gives them, and returns its result. T may be 0.
Search = Callable[[Sequence["Tensor"]], list[SearchResult]]
