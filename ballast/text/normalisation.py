"""Normalises text, in the same way for training and scoring. Letters and marks of every script are kept."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cache

from ballast.config.schema import TextConfig

# A model keeps the rules that it was trained with. Those of version 1 left curly apostrophes as they were,
# and made two characters of a capital I with a dot.
RULES = 2
# Control codes, the BOM, the soft hyphen and direction marks. ZWNJ and ZWJ are part of the spelling.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f\xad\ufeff\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069]"
)
_NOT_PLAIN = re.compile(r"[^\w\s]|_")
_SPOKEN = "%&@#"  # kept because they are read aloud, though Unicode calls them punctuation
_APOSTROPHES = "'\u2019"
_OTHER_APOSTROPHES = re.compile(r"[\u2018\u2019]|(?<=\w)\xb4(?=\w)")
_WITH_DOTLESS_I = ("tr", "tur", "az", "aze", "crh", "gag")
_WITHIN_WORDS = "\u00b7\u05f3\u05f4"  # Catalan's middle dot, Hebrew's geresh and gershayim
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


def normalise(text: str, config: TextConfig, rules: int = RULES) -> str:
    """Returns `text` without invisible characters and noise tags, normalised as `config` says."""
    text = _INVISIBLE.sub("", text)
    if rules >= 2 and not text.isascii():
        text = _OTHER_APOSTROPHES.sub("'", text)
    if config.unicode != "none":
        text = unicodedata.normalize(config.unicode, text)
    if config.noise_tags:
        text = _tag_pattern(config.noise_tags).sub(" ", text)
    if config.punctuation == "remove":
        text = _NOT_PLAIN.sub(_without_punctuation, text)
    if config.case != "keep":
        text = _with_right_i(text, config) if rules >= 2 else text
        text = text.lower() if config.case == "lower" else text.upper()
        if config.unicode != "none":  # changing case can take a letter apart
            text = unicodedata.normalize(config.unicode, text)
    return " ".join(text.split())


def is_unspaced(texts: Iterable[str]) -> bool:
    """Whether most letters are of a script that puts no spaces between words."""
    letters = {char: count for char, count in Counter("".join(texts)).items() if char.isalpha()}
    unspaced = sum(
        n for char, n in letters.items() if unicodedata.name(char, "").startswith(_UNSPACED_SCRIPTS)
    )
    return 2 * unspaced > sum(letters.values())


def _with_right_i(text: str, config: TextConfig) -> str:
    """Changes the case of those forms of i that Python would get wrong."""
    has_two = re.split("[-_]", config.language or "")[0] in _WITH_DOTLESS_I
    if config.case == "upper":
        return text.replace("i", "\u0130") if has_two else text
    text = text.replace("\u0130", "i").replace("I\u0307", "i")
    return text.replace("I", "\u0131") if has_two else text


@cache
def _tag_pattern(tags: tuple[str, ...]) -> re.Pattern[str]:
    """Compiles a regular expression that matches any of the noise tags, ignoring case.

    In a tag, * stands for anything but spaces. A tag that starts or ends in a letter or digit must have a
    word boundary there.
    """
    patterns = (
        (r"(?<!\w)" if tag[0].isalnum() else "")
        + re.escape(tag).replace(r"\*", r"\S{1,40}?")
        + (r"(?!\w)" if tag[-1].isalnum() else "")
        for tag in tags
    )
    return re.compile("|".join(patterns), re.IGNORECASE)


def _without_punctuation(match: re.Match[str]) -> str:
    char = match[0]
    if char in _SPOKEN or not unicodedata.category(char).startswith("P"):
        return char
    before, after = (
        match.string[max(0, match.start() - 1) : match.start()],
        match.string[match.end() : match.end() + 1],
    )
    if char in _APOSTROPHES + _WITHIN_WORDS and all(
        c and unicodedata.category(c)[0] in "LM" for c in (before, after)
    ):
        return "'" if char in _APOSTROPHES else char
    if char in ".,:" and before.isdigit() and after.isdigit():
        return char
    # Chinese and Japanese punctuation stands where no space would.
    return "" if unicodedata.east_asian_width(char) in "WF" else " "
