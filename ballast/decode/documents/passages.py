"""Splits a document into its written words, and spells each with a model's tokens."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from ballast.text.lang import UNKNOWN_ID, Lang
from ballast.text.normalisation import is_unspaced
from ballast.text.readings import spoken_forms

_SPACED = re.compile(r"\S+?(?:(?:[\u2014\u2026]|--)+|(?=\s)|$)")
_UNSPACED = re.compile(r"[0-9A-Za-z]+|\S")
_FULL_STOPS = ".!?\u2026\u3002\uff01\uff1f\u061f\u06d4\u0964\u1362"
_SAMPLE = 500  # words, on which the case is chosen


class Break(IntEnum):
    """How strongly a text is divided between two words."""

    NONE = 0
    CLAUSE = 1
    SENTENCE = 2


class Spelling(NamedTuple):
    """One way to say a written word: as normalised text, and as labels without spaces."""

    text: str
    labels: tuple[int, ...]


@dataclass(slots=True)
class WrittenWord:
    """A word of a document, at `start:end` with its punctuation. It has no spelling if the tokens lack it."""

    start: int
    end: int
    spellings: list[Spelling]
    break_after: Break = Break.NONE


def written_words(document: str, lang: Lang, language: str | None) -> list[WrittenWord]:
    """Returns the words of a document. Its numbers are read as in `language`, or else in the model's."""
    language = language or lang.text.language or "en"
    spans = [
        match.span()
        for match in (_UNSPACED if is_unspaced([document[:5000]]) else _SPACED).finditer(document)
    ]
    forms = list(dict.fromkeys(document[start:end] for start, end in spans))
    spellings = _Speller(lang, forms, language).spell(forms)
    words: list[WrittenWord] = []
    for start, end in spans:
        if (found := spellings[document[start:end]]) is not None:
            words.append(WrittenWord(start, end, found))
        elif words:  # a dash or a footnote's mark
            words[-1].end = end
    has_full_stops = sum(map(document.count, _FULL_STOPS)) * 200 > len(words)
    for word, following in pairwise(words):
        ending = re.search(r"\W*$", document[max(word.start, word.end - 20) : word.end])
        marks, space = ending[0] if ending else "", document[word.end : following.start]
        # Where there are full stops, a line may end only because it is full.
        if set(marks) & set(_FULL_STOPS) or space.count("\n") > has_full_stops:
            word.break_after = Break.SENTENCE
        elif "\n" in space or any(unicodedata.category(mark)[0] == "P" for mark in marks):
            word.break_after = Break.CLAUSE
    if words:
        words[-1].break_after = Break.SENTENCE
    return words


class _Speller:
    """Brings words to the case of a model's tokens, and removes the punctuation that they lack."""

    def __init__(self, lang: Lang, forms: list[str], language: str) -> None:
        self._lang, self._language, sample = lang, language, " ".join(forms[:: 1 + len(forms) // _SAMPLE])
        bare = [
            lang.text.model_copy(update={"case": case, "punctuation": "remove", "language": language})
            for case in (lang.text.case, "lower", "upper")
        ]
        self._bare = min(bare, key=lambda text: len(lang.unknown_units(lang.normalise(sample, text))))
        self._marked = self._bare.model_copy(update={"punctuation": lang.text.punctuation})

    def spell(self, forms: list[str]) -> dict[str, list[Spelling] | None]:
        """Returns the spellings of each written form, or None for one that is no word."""
        texts = {form: list(dict.fromkeys(self._texts(form))) for form in forms}
        wanted = {
            word for each in texts.values() for text in each for word in text.split() if not _has_digit(word)
        }
        self._guessed = self._lang.guess(sorted(wanted))
        return {
            form: [Spelling(text, labels) for text in each if (labels := self._labels(text))]
            if each
            else None
            for form, each in texts.items()
        }

    def _texts(self, form: str) -> Iterator[str]:
        if not self._lang.normalise(form, self._bare):
            return
        is_spelt = _has_digit(form) and not self._lang.unknown_units(self._lang.normalise(form, self._bare))
        for said in [form] if is_spelt else [*spoken_forms(form, self._language), form]:
            marked = self._lang.normalise(said, self._marked)
            yield self._lang.normalise(said, self._bare) if self._lang.unknown_units(marked) else marked

    def _labels(self, text: str) -> tuple[int, ...]:
        """Returns the labels of a text, without accents that the tokens lack; or none if they lack more."""
        lang, labels = self._lang, list[int]()
        for word in text.split():
            if word in self._guessed:
                labels += [lang.labels.get(phone, UNKNOWN_ID) for phone in self._guessed[word][0]]
            elif UNKNOWN_ID in (own := lang.encode(word)):
                parts = unicodedata.normalize("NFKD", word)
                labels += lang.encode("".join(char for char in parts if not unicodedata.combining(char)))
            else:
                labels += own
        return (
            () if UNKNOWN_ID in labels else tuple(label for label in labels if label not in lang.separators)
        )


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
