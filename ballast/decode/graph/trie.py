"""The words that flashlight's search can write, as a trie of their spellings."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from flashlight.lib.text.decoder import SmearingMode, Trie
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary

from ballast.decode.graph.costs import COSTS, STAND_INS, nearest_cost
from ballast.decode.graph.folder import ARPA_FILE, REBUILD, GraphInfo, read_spellings
from ballast.decode.graph.spelling import Spelling
from ballast.errors import InputError
from ballast.system.output import without_native_stderr

_HOMOPHONES = 5  # flashlight holds six words at a node, and one place is kept for a hotword


class Guest(NamedTuple):
    """A word or phrase that joins the trie for a while."""

    text: str
    cost: float  # -log10 of its probability


class WordTrie:
    """A graph folder's language model and trie. `end` is what follows each spelling: a space, or nothing."""

    def __init__(self, folder: Path, info: GraphInfo, end: Spelling) -> None:
        self.trie, self._end = Trie(len(info.token_counts), 0), end
        self._guests: dict[tuple[int, Spelling], str] = {}
        self._written, labels, uses = list(STAND_INS), {}, Counter[Spelling]()
        for word in read_spellings(folder, info):
            if word.listed not in labels:
                labels[word.listed] = len(self._written)
                self._written.append(word.written)
            uses[word.spelling] += 1
            if uses[word.spelling] <= _HOMOPHONES:
                self.trie.insert(word.spelling + end, labels[word.listed], word.score)
        self.trie.smear(
            SmearingMode.MAX
        )  # so that a word's beginning already has the best score it can reach
        try:
            with without_native_stderr():  # KenLM draws a progress bar
                self.model = KenLM(str(folder / ARPA_FILE), Dictionary([*STAND_INS, *labels]))
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[-1]
            fix = f"{REBUILD}, after correcting graph.arpa if the fault is there"
            raise InputError(f"KenLM cannot read {folder / ARPA_FILE} ({reason}); {fix}.") from None

    def __contains__(self, spelling: Spelling) -> bool:
        node = self.trie.search(spelling + self._end)
        return node is not None and bool(node.labels)

    @contextmanager
    def hosting(self, guests: Mapping[Spelling, Guest]) -> Iterator[None]:
        """Adds these words within the block, so that they cannot change another utterance's result."""
        with ExitStack() as undo:
            undo.callback(setattr, self, "_guests", dict(self._guests))
            for spelling, guest in guests.items():
                label = nearest_cost(guest.cost)
                self._guests[label, _without_repeats(spelling + self._end)] = guest.text
                self._insert(spelling + self._end, label, undo)
            yield

    def text_of(self, label: int, tokens: Iterable[int]) -> str:
        """Returns the word with this label. `tokens` are those since the last word, without blanks."""
        if label >= len(COSTS):
            return self._written[label]
        heard = _without_repeats(tokens)
        return self._guests[label, heard[1:] if heard[:1] == self._end else heard]

    def _insert(self, spelling: Sequence[int], label: int, undo: ExitStack) -> None:
        def path() -> list[Any]:
            return [self.trie.search(spelling[:length]) for length in range(len(spelling) + 1)]

        old = [node for node in path() if node is not None]
        # The bindings copy a node's lists as they are read, so these are the values of before.
        changed = ("labels", "scores") if len(old) > len(spelling) else ("children",)
        for node, name in [*((node, "max_score") for node in old), *((old[-1], name) for name in changed)]:
            undo.callback(setattr, node, name, getattr(node, name))
        self.trie.insert(spelling, label, -COSTS[label])
        for place, node in enumerate(path()):
            node.max_score = max(-COSTS[label], node.max_score if place < len(old) else -math.inf)


def _without_repeats(tokens: Iterable[int]) -> Spelling:
    """flashlight lets a word end in a doubled token without a blank between, so repeats tell nothing."""
    return tuple(token for token, _ in groupby(tokens))
