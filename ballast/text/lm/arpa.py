"""Reads and writes ARPA files, one n-gram at a time, so that a model of any size passes through."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ballast.errors import InputError
from ballast.storage.files import open_to_write, read_lines

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
MAX_NGRAMS = 300_000_000  # the search holds about 22 bytes for each
MAX_ORDER = 6  # as KenLM is built
LOWEST = -99.0  # ARPA's stand-in for a probability of 0
Entry = tuple[Sequence[str], float, float]  # words, and the log10 of their probability and back-off weight
_HEADER_WIDTH = 200


def read_arpa(path: Path) -> Iterator[Entry]:
    """Yields the n-grams of an ARPA file, however it was saved."""
    if not path.is_file():
        raise InputError(f"the language model {path} does not exist; check graph.arpa.")
    lines, order, announced = read_lines(path), 0, 0
    if not any(line.strip() == "\\data\\" for _, line in lines):
        raise InputError(f"{path} has no line '\\data\\', so it is not an ARPA file; convert it to one.")
    for number, line in lines:
        # Not `split()`, since a word may hold a no-break space.
        fields = [*filter(None, line.rstrip("\r\n").replace("\t", " ").split(" "))]
        if fields == ["\\end\\"]:
            return
        if len(fields) == 1 and (heading := re.fullmatch(r"\\(\d+)-grams:", fields[0])):
            if int(heading[1]) != (order := order + 1):
                raise InputError(f"{path}:{number} should be '\\{order}-grams:'; correct it.")
        elif not order and (count := re.fullmatch(r"ngram\s+(\d+)\s*=\s*(\d+)", line.strip())):
            if (announced := announced + int(count[2])) > MAX_NGRAMS:
                raise InputError(f"{path} has more than the limit of {MAX_NGRAMS:,} n-grams; prune it.")
            if int(count[1]) > MAX_ORDER and int(count[2]):
                raise InputError(
                    f"{path} has n-grams of over {MAX_ORDER} words, which is the limit; prune it."
                )
        else:
            try:
                score = max(float(fields[0]), LOWEST)
                backoff = max(float(fields[-1]), LOWEST) if len(fields) == order + 2 else 0.0
                if not (0 < order < len(fields) <= order + 2 and math.isfinite(score + backoff)):
                    raise ValueError
            except ValueError:
                form = (
                    f"a log probability, {order} words and perhaps a back-off weight" if order else "a count"
                )
                raise InputError(f"{path}:{number} should be {form}; correct it.") from None
            yield fields[1 : order + 1], score, backoff
    raise InputError(f"{path} breaks off before '\\end\\'; copy it again.")


def write_through(entries: Iterable[Entry], path: Path) -> Iterator[Entry]:
    """Yields `entries`, which come by order, while it writes them to `path` as KenLM demands."""
    counts, order = Counter[int](), 0
    with open_to_write(path, "w") as file:
        file.write(" " * _HEADER_WIDTH + "\n")  # the counts are known only at the end
        for entry in _completed(entries):
            words, score, backoff = entry
            if len(words) > order:
                order += 1
                file.write(f"\n\\{order}-grams:\n")
            counts[order] += 1
            line = f"{score if score < 0 else 0:.4f}\t{' '.join(words)}"
            file.write(f"{line}\t{backoff:.4f}\n" if backoff else f"{line}\n")
            yield entry
        file.write("\n\\end\\\n")
        file.seek(0)
        file.write("\\data\\\n" + "".join(f"ngram {n}={count}\n" for n, count in counts.items()))


def _completed(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Adds what KenLM cannot do without, and leaves out the n-grams of words that have no unigram."""
    stream, unigrams = iter(entries), dict[str, Entry]()
    for entry in stream:
        if len(entry[0]) > 1:
            break
        unigrams.setdefault(entry[0][0], entry)
    else:
        entry = ((), 0.0, 0.0)
    # A model without </s> lets a sentence end anywhere.
    for word, score in ((START, LOWEST), (END, 0.0), (UNKNOWN, LOWEST)):
        unigrams.setdefault(word, ((word,), score, 0.0))
    yield from unigrams.values()
    known, order = set(unigrams), 1
    for part in ([entry], stream):
        for longer in part:
            if 1 < len(longer[0]) <= order + 1 and known.issuperset(longer[0]):
                order = len(longer[0])
                yield longer
    if order == 1:  # it takes no model without a bigram, so this one says what backing off would
        yield (START, END), unigrams[START][2] + unigrams[END][1], 0.0
