"""Back-off n-gram language models: trained by kaldingram, and read from ARPA files."""

import io
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path

from kaldingram.train import NgramCounts

from ballast.errors import InputError
from ballast.storage.files import open_to_write, read_lines

START, END = "<s>", "</s>"
MAX_NGRAMS = 20_000_000  # each takes about 200 bytes here
History = tuple[str, ...]
_LOWEST = -99.0  # log10; ARPA's stand-in for a probability of 0


@dataclass
class Ngrams:
    """A back-off n-gram model: word scores and back-off weights by history, as natural logarithms."""

    scores: dict[History, dict[str, float]] = field(default_factory=dict)
    backoffs: dict[History, float] = field(default_factory=dict)

    def context(self, words: History) -> tuple[History, float]:
        """Returns the longest suffix of `words` that has n-grams, and the score for backing off to it."""
        score = 0.0
        while words and words not in self.scores:
            words, score = words[1:], score + self.backoffs.get(words, 0.0)
        return words, score

    def end_score(self, history: History) -> float:
        """Returns the score of ending the sentence after `history`, by the best of all back-off paths.

        A model without </s> lets a sentence end anywhere.
        """
        own = self.scores.get(history, {}).get(END, -math.inf if history else 0.0)
        return max(own, self.backoffs.get(history, 0.0) + self.end_score(history[1:])) if history else own

    def prune(self, cost_of: Callable[[dict[str, float]], int], budget: int) -> int:
        """Removes the histories with the fewest n-grams until the rest fit `budget`, and returns how many.

        A history that is removed backs off to the distribution of a shorter one, which still sums to 1.
        """
        forgotten = 0
        for history in sorted(self.scores, key=lambda h: (bool(h), -len(self.scores[h]), len(h), h)):
            budget -= cost_of(self.scores[history])
            if budget < 0 and history:
                del self.scores[history]
                self.backoffs.pop(history, None)
                forgotten += 1
        return forgotten


def train_arpa(sentences: Iterable[str], order: int, path: Path) -> None:
    """Trains a Kneser-Ney model with no count cut-offs, and writes it to `path` as an ARPA file."""
    counts = NgramCounts(order)
    for sentence in sentences:
        counts.add_raw_counts_from_line(
            " ".join(word for word in sentence.split() if word not in (START, END))
        )
    with open_to_write(path, "w") as file, redirect_stderr(io.StringIO()):  # its progress bars
        counts.cal_discounting_constants()
        counts.cal_f()
        counts.cal_bow()
        counts.print_as_arpa(file)


def read_arpa(path: Path, spell: Callable[[str], str | None]) -> Ngrams:
    """Reads an n-gram model from an ARPA file.

    `spell` gives a word's form in the graph, or None to leave it out with all its n-grams.
    """
    if not path.is_file():
        raise InputError(f"the language model {path} does not exist; check graph.arpa.")
    model, forms = Ngrams(), dict[str, str | None]({START: START, END: END})
    for words, score, backoff in _entries(path):
        for word in words:
            if word not in forms:
                forms[word] = spell(word)
        ngram = tuple(filter(None, (forms[word] for word in words)))
        if len(ngram) == len(words):
            following = model.scores.setdefault(ngram[:-1], {})
            if score > following.get(ngram[-1], -math.inf):  # changing the case can merge two words
                following[ngram[-1]] = score
                if backoff:
                    model.backoffs[ngram] = backoff
    return model


def _entries(path: Path) -> Iterator[tuple[list[str], float, float]]:
    lines, order, announced = read_lines(path), 0, 0
    if not any(line.strip() == "\\data\\" for _, line in lines):
        raise InputError(f"{path} has no line '\\data\\', so it is not an ARPA file; convert it to one.")
    for number, line in lines:
        fields = re.split(r"[ \t]+", line.strip(" \t\r\n"))
        if fields == ["\\end\\"]:
            return
        if len(fields) == 1 and (heading := re.fullmatch(r"\\(\d+)-grams:", fields[0])):
            order = int(heading[1])
        elif not order and (count := re.fullmatch(r"ngram\s+\d+\s*=\s*(\d+)", line.strip())):
            if (announced := announced + int(count[1])) > MAX_NGRAMS:
                raise InputError(f"{path} has more than the limit of {MAX_NGRAMS:,} n-grams; prune it.")
        else:
            try:
                score, backoff = (
                    max(float(text), _LOWEST) for text in [fields[0], *(fields[order + 1 :] or ["0"])]
                )
                if not (0 < order < len(fields) and math.isfinite(score + backoff)):
                    raise ValueError
            except ValueError:
                form = (
                    f"a log probability, {order} words and perhaps a back-off weight" if order else "a count"
                )
                raise InputError(f"{path}:{number} should be {form}; correct it.") from None
            yield fields[1 : order + 1], score * math.log(10), backoff * math.log(10)
    raise InputError(f"{path} breaks off before '\\end\\'; copy it again.")
