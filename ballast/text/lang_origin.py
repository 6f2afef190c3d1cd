"""What a lang directory is made from, and which of a work directory's belongs to a configuration."""

from contextlib import suppress
from pathlib import Path

from ballast.config.files import user_path
from ballast.config.schema import Config
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import Origin, add_origin, read_origin, sources_of
from ballast.storage.variants import find_variant, key_of, variant_key
from ballast.text.lang import Lang
from ballast.text.lexicon import LEXICON_FILE, find_lexicon
from ballast.text.normalisation import RULES


def lang_key(config: Config) -> str:
    return variant_key(config.tokens.non_defaults(), config.text.non_defaults())


def find_lang(folder: Path, config: Config) -> Path:
    """Returns the variant of the lang directory that stage 3 made with these settings, or else `folder`."""
    return find_variant(folder, lang_key(config))


def rules_for(folder: Path, config: Config) -> int:
    """Returns the rules of normalisation for stage 3: those of the lang directory that it replaces, if any.

    An experiment that was begun with that one can then go on.
    """
    with suppress(InputError, OSError):
        if key_of(earlier := find_lang(folder, config)) in (None, lang_key(config)):
            return Lang.load(earlier).rules
    return RULES


def label_earlier_lang(folder: Path) -> None:
    """Gives a key to a lang directory from a release without records, so that it is kept as a variant."""
    if read_origin(folder / INFO_FILE) is None:
        with suppress(InputError, OSError):  # there is none that anyone could use
            lang = Lang.load(folder)
            add_origin(
                folder / INFO_FILE, Origin([], variant=lang_key(Config(tokens=lang.config, text=lang.text)))
            )


def lang_origin(folder: Path, config: Config, data: Path) -> Origin:
    """Returns the record for the lang directory that `Lang.build` is about to make for `data`."""
    tokens, files = config.tokens, [data / "text"]
    if tokens.source:
        source = user_path(tokens.source)
        patterns = ("*.model", "tokens.txt", LEXICON_FILE)
        places = (place for place in (source, source / "lang") if place.is_dir())
        files = (
            [source] if source.is_file() else [f for place in places for p in patterns for f in place.glob(p)]
        )
    elif tokens.kind == "phone":
        files.append(find_lexicon(tokens.lexicon) if tokens.lexicon else data.parent / LEXICON_FILE)
    return Origin(sources_of(folder, 3, sorted(files)), variant=lang_key(config))
