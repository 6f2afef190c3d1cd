"""What a graph is made from, and which of a work directory's graphs belongs to a model and its settings."""

from pathlib import Path

from ballast.config.files import differences, user_path
from ballast.config.schema import GraphConfig
from ballast.decode.graph.folder import GraphInfo
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import Origin, changes_of, read_origin, refuse_stale, sources_of
from ballast.storage.variants import find_variant, variant_key
from ballast.text.lang import Lang


def graph_origin(folder: Path, config: GraphConfig, data: Path, lang: Lang) -> Origin:
    """Returns the record for the graph that stage 7 is about to build in `folder`."""
    files = [user_path(config.arpa) if config.arpa else data / "text"]
    files += [user_path(config.lexicon)] if config.lexicon else []
    files += [*map(user_path, config.text), dev_text(data)] if config.text else []
    sources, key = sources_of(folder, 7, files), _key(config, lang)
    return Origin(sources, lang=lang.digest(), settings=config.non_defaults(), variant=key)


def dev_text(data: Path) -> Path:
    """Returns the transcripts on which the language model of `data` is tuned and judged."""
    return data.parent / "dev" / "text"


def find_graph(folder: Path, config: GraphConfig, lang: Lang) -> Path:
    """Returns the variant of the graph that was built with these settings and tokens, or else `folder`."""
    return find_variant(folder, _key(config, lang))


def fits(folder: Path, lang: Lang) -> bool:
    """Returns whether the graph was built for these tokens."""
    return GraphInfo.read(folder).fits(lang)


def require_usable(folder: Path, lang: Lang, model: Path) -> None:
    """Refuses a graph that is stale, or is for other tokens than `lang`, which are those of `model`."""
    if not fits(folder, lang):
        raise InputError(
            f"{folder} was built for other tokens than this model's; run stage 7 for its experiment "
            f"(--stage 7), or give steps/make_graph.sh the lang directory {model / 'lang'}."
        )
    refuse_stale(changes_of(folder / INFO_FILE))


def other_settings(folder: Path, config: GraphConfig, lang: Lang) -> str | None:
    """Says how the graph differs from the one that `config` asks for, if its record shows that it does."""
    if (origin := read_origin(folder / INFO_FILE)) is None:
        return None
    changed = list(differences(GraphConfig.model_validate(origin.settings), config, "graph.").values())
    changed += ["its tokens or spellings are not the model's"] if origin.lang != lang.digest() else []
    return f"{folder} was made with other settings ({'; '.join(changed)})" if changed else None


def _key(config: GraphConfig, lang: Lang) -> str:
    return variant_key(config.non_defaults(), lang.digest())
