"""The ways in which a written number, sign or abbreviation may be read aloud."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product

from ballast.system.extras import import_extra

_NUMBER = re.compile(r"\d{1,3}(?:[,.]\d{3})+(?!\d)|\d+(?:[.,]\d+)?")
_ORDINAL_ENDING = re.compile(r"(?<=\d)(st|nd|rd|th|er|re|ème|e|º|ª)\b", re.IGNORECASE)
_ENGLISH = {
    "mr": ["mister"],
    "mrs": ["missus"],
    "dr": ["doctor"],
    "st": ["saint", "street"],
    "etc": ["et cetera"],
}
_ENGLISH_SIGNS = {"%": " percent ", "&": " and "}
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_MOST_READINGS, _MOST_DIGITS = 8, 15


def spoken_forms(written: str, language: str) -> list[str]:
    """Returns what a reader may say for a written word, the likeliest first; or nothing for a plain word."""
    is_english, forms = language.startswith("en"), [written]
    if is_english:
        if full := _ENGLISH.get(re.sub(r"\W", "", written).lower()):
            return full
        forms = [written.translate(str.maketrans(_ENGLISH_SIGNS))]
        if price := re.search(rf"([$£€])({_NUMBER.pattern})", forms[0]):
            name = _CURRENCIES[price[1]] + ("" if price[2] == "1" else "s")
            forms = [forms[0].replace(price[0], f"{price[2]} {name}")]
    if not _NUMBER.search(forms[0]):
        return [form for form in forms if form != written]
    text, is_ordinal = _ORDINAL_ENDING.subn("", forms[0])
    template = _NUMBER.sub(" {} ", text.replace("{", " ").replace("}", " "))
    choices = [list(dict.fromkeys(_said(n, language, bool(is_ordinal)))) for n in _NUMBER.findall(text)]
    return [template.format(*words) for words in islice(product(*choices), _MOST_READINGS)]


def _said(number: str, language: str, is_ordinal: bool) -> Iterator[str]:
    library = import_extra("num2words", f"reading a number such as {number[:20]}")
    digits = re.sub(r"\D", "", number)
    ways: list[tuple[str, list[int] | list[float]]] = []
    if len(digits) <= _MOST_DIGITS and (digits == number or re.fullmatch(r"\d{1,3}([,.]\d{3})+", number)):
        kinds = ["year"] * (len(number) == 4) + ["cardinal", "ordinal"]
        ways += [(kind, [int(digits)]) for kind in (["ordinal"] if is_ordinal else kinds)]
    if len(digits) == len(number) - 1 <= _MOST_DIGITS:
        ways.append(("cardinal", [float(number.replace(",", "."))]))
    if digits == number and not is_ordinal:
        ways.append(("cardinal", list(map(int, digits))))
    for kind, values in ways:
        # The library lacks some languages, and some kinds or sizes of number in others.
        with suppress(NotImplementedError, OverflowError, TypeError, KeyError):
            words = " ".join(
                library.num2words(value, lang=language.replace("-", "_"), to=kind) for value in values
            )
            yield (words := re.sub(r"[-,]", " ", words))
            if language.startswith("en"):
                yield words.replace(" and ", " ")
                yield words.replace("zero", "oh")
                yield re.sub(r"^one (?=hundred|thousand)", "a ", words)
