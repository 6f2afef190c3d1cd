"""What stage 4's folders are made from, and which of a work directory's belong to a configuration."""

from dataclasses import replace
from pathlib import Path

from ballast.config.schema import Config
from ballast.data.features.freshness import derived_origin
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import Origin, read_origin
from ballast.storage.variants import find_variant, variant_key
from ballast.text.lang import Lang
from ballast.text.lang_origin import lang_key


def clean_origin(folder: Path, source: Path, config: Config, lang: Lang) -> Origin:
    """Returns the record for `folder`, which stage 4 is about to make from the features in `source`."""
    origin, settings = derived_origin(folder, source, stage=4), {"wordless": config.audit.wordless}
    return replace(origin, lang=lang.digest(), settings=settings, variant=_key(config))


def find_clean(folder: Path, config: Config, lang: Lang) -> Path:
    """Returns the variant of `folder` that stage 4 made for these settings and tokens.

    Raises `InputError` if all were made for others. A folder without a record is taken as it is.
    """
    folder = find_variant(folder, _key(config))
    if (origin := read_origin(folder / INFO_FILE)) and origin.lang:
        if origin.lang != lang.digest():
            raise InputError(f"{folder} was made for other tokens than this run's; run stage 4 (--stage 4).")
        if (wordless := origin.settings["wordless"]) != config.audit.wordless:
            raise InputError(
                f"{folder} was made with audit.wordless={wordless}; set that, or run again with --stage 4."
            )
    return folder


def _key(config: Config) -> str:
    return variant_key(lang_key(config), config.audit.wordless)
