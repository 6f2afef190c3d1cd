"""Chooses the engine that will search a graph folder, and compiles k2's graph within its limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ballast.config.schema import GraphConfig
from ballast.decode.graph.size import arcs_by_history
from ballast.decode.graph.spelling import Spelling
from ballast.errors import InputError
from ballast.system import installed
from ballast.text.lang import Lang
from ballast.text.lm.ngrams import Ngrams

_CLOSED_VOCABULARY = 0.005  # the share of unknown words on dev up to which k2's fixed word list will do
_K2_NGRAMS, _MOST_K2_NGRAMS = 200_000, 20_000_000  # with a choice of engines, and without
_MARGIN = 0.95  # of the limit, at which a second cut aims


@dataclass(frozen=True)
class Compiled:
    """The size of k2's graph, and what its model lost to fit."""

    arcs: int
    histories: int
    lost: int


def obstacle(config: GraphConfig, lang: Lang) -> str | None:
    """Returns why no graph can be built, or None if one can. An engine that was asked for must be there."""
    has_k2, has_flashlight = installed.k2_is_installed(), installed.flashlight_is_installed()
    if not config.enabled:
        return "graph.enabled is false."
    if config.engine == "k2" and not has_k2:
        raise InputError(f"graph.engine=k2 needs k2; to add it, run: {installed.k2_fix_command()}")
    if config.engine == "flashlight" and not has_flashlight:
        raise InputError(f"graph.engine=flashlight needs {installed.FLASHLIGHT}.")
    if not _needs_k2(config):
        return None
    if not has_k2:
        return f"a language model needs k2, or {installed.FLASHLIGHT}."
    if (arcs := len(lang.tokens) ** 2) > config.max_arcs:
        return f"CTC's topology for {len(lang.tokens)} tokens has {arcs:,} arcs; raise graph.max_arcs."
    return None


def suits_k2(config: GraphConfig, ngrams: int, unknown_share: float | None) -> bool:
    """Returns whether to try k2 for a model of that size, which lacks that share of dev's words."""
    if not _needs_k2(config):
        is_small_and_closed = ngrams <= _K2_NGRAMS and (unknown_share or 0) <= _CLOSED_VOCABULARY
        return config.engine == "auto" and installed.k2_is_installed() and is_small_and_closed
    if ngrams > _MOST_K2_NGRAMS:
        raise InputError(
            f"k2's graph takes at most {_MOST_K2_NGRAMS:,} n-grams; prune the model, or use flashlight."
        )
    return True


def compile_for_k2(
    model: Ngrams,
    config: GraphConfig,
    spellings: Mapping[str, Sequence[Spelling]],
    lang: Lang,
    of_tokens: bool,
    folder: Path,
) -> Compiled | None:
    """Writes k2's graph. A model that does not fit is cut; or, if flashlight can serve, None is returned."""
    space, histories = None if of_tokens else lang.space, len(model.scores)
    arcs = arcs_by_history(model, spellings, space is not None)
    if not _needs_k2(config) and max(len(lang.tokens) ** 2, sum(arcs.values())) > config.max_arcs:
        return None
    from ballast.decode.graph.compile import compile_graph  # only this needs torch

    budget = min(config.max_arcs, sum(arcs.values()))
    while True:  # the arcs are an estimate, which the compiled graph may prove too low
        model.prune(lambda history, _: arcs[history], budget)
        graph = compile_graph(model, spellings, len(lang.tokens), space, of_tokens)
        if len(graph.arcs) > config.max_arcs and not _needs_k2(config):
            return None
        if len(graph.arcs) <= config.max_arcs or len(model.scores) == 1:
            graph.save(folder)
            return Compiled(len(graph.arcs), histories, histories - len(model.scores))
        budget = int(_MARGIN * budget * config.max_arcs / len(graph.arcs))


def _needs_k2(config: GraphConfig) -> bool:
    return config.engine == "k2" or not installed.flashlight_is_installed()
