"""Spells words in a model's tokens, for the language model's vocabulary and for hotwords."""

from collections.abc import Iterable

from ballast.config.files import user_path
from ballast.errors import InputError, some_of
from ballast.text.lang import BLANK, UNKNOWN, UNKNOWN_ID, Lang
from ballast.text.lexicon import Lexicon, read_lexicon
from ballast.text.lm.arpa import END, START

Spelling = tuple[int, ...]  # labels


class Speller:
    """Spells words by a user's `lexicon`, or else as the model's tokenizer does.

    With `of_tokens`, each word is one of the model's tokens.
    """

    def __init__(self, lang: Lang, of_tokens: bool = False, lexicon: str | None = None) -> None:
        self._lang, self._of_tokens = lang, of_tokens
        self._listed = _read(lexicon, lang) if lexicon else {}

    def form_of(self, word: str) -> str | None:
        """Returns a language model's word as it is written, or None if it is no word."""
        form = word if self._of_tokens else self._lang.normalise(word)
        return form if len(form.split()) == 1 and form.lower() not in (UNKNOWN, BLANK, START, END) else None

    def __call__(self, words: Iterable[str]) -> dict[str, list[Spelling]]:
        """Returns the spellings of those of the normalised words that have any."""
        lang, words, spellings = self._lang, list(words), {}
        guessed = {} if self._of_tokens else lang.guess(word for word in words if word not in self._listed)
        for word in words:
            variants: list[Spelling]
            if self._of_tokens:
                variants = [(lang.labels.get(word, UNKNOWN_ID),)]
            elif listed := self._listed.get(word) or lang.lexicon.get(word) or guessed.get(word):
                variants = [tuple(lang.labels.get(unit, UNKNOWN_ID) for unit in units) for units in listed]
            else:
                variants = [tuple(lang.encode(word))]
            if variants := [variant for variant in variants if variant and UNKNOWN_ID not in variant]:
                spellings[word] = variants
        return spellings


def _read(path: str, lang: Lang) -> Lexicon:
    lexicon = lang.adapt(read_lexicon(user_path(path), lang.normalise))
    units = {unit for variants in lexicon.values() for variant in variants for unit in variant}
    if foreign := sorted(units - lang.labels.keys()):
        raise InputError(
            f"{path} has units that are not among the model's tokens ({some_of(foreign)}); "
            "train with tokens.kind=phone and tokens.lexicon, or spell its words in the tokens."
        )
    return lexicon
