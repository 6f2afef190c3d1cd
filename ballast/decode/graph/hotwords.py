"""Hotwords: names and phrases that the search is to favour, whether or not the language model knows them."""

import math
from collections.abc import Iterable
from itertools import chain, islice, product

from ballast.decode.graph.spelling import Speller, Spelling
from ballast.decode.graph.trie import Guest
from ballast.errors import InputError, some_of, warn
from ballast.text.lang import Lang

MAX_HOTWORDS, MAX_LENGTH = 10_000, 200
_COST = 3.0  # -log10 of the probability of each, in a list of up to `_USUAL_COUNT`
_USUAL_COUNT = 100
_VARIANTS = 16  # of a phrase, whose words may each have several pronunciations


def spell_hotwords(
    phrases: Iterable[str], lang: Lang, of_tokens: bool, boost: float = 0.0
) -> dict[Spelling, Guest]:
    """Returns the hotwords by their spellings, and warns of those that have none.

    Each is `10 ** boost` times as likely as usual. Of two that sound alike, the first is written.
    """
    given = list(islice(phrases, MAX_HOTWORDS + 1))
    if len(given) > MAX_HOTWORDS or any(len(phrase) > MAX_LENGTH for phrase in given):
        raise InputError(
            f"there may be {MAX_HOTWORDS:,} hotwords of {MAX_LENGTH} characters each; "
            "give one name or phrase a line, and longer text as graph.text."
        )
    texts = {phrase.strip(): lang.normalise(phrase) for phrase in given if phrase.strip()}
    spellings = Speller(lang)({word for text in texts.values() for word in text.split()})
    cost = _COST + math.log10(max(1, len(texts) / _USUAL_COUNT)) - boost
    space, guests, lacking = () if lang.space is None else (lang.space,), dict[Spelling, Guest](), []
    for phrase, text in texts.items():
        if not text or not spellings.keys() >= set(text.split()):
            lacking.append(phrase)
            continue
        for words in islice(product(*(spellings[word] for word in text.split())), _VARIANTS):
            spelling = tuple(chain.from_iterable(space + word for word in words))[len(space) :]
            # A model of tokens writes tokens, which are joined into words afterwards.
            written = " ".join(lang.tokens[label] for label in spelling) if of_tokens else text
            guests.setdefault(spelling, Guest(written, cost))
    if lacking:
        warn(
            f"the model's tokens cannot spell {len(lacking)} of the hotwords ({some_of(lacking)}), so they "
            "are left out; write them as the training text would, in its case and with numbers as words."
        )
    return guests
