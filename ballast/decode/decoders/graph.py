"""Decoding with a language model, by k2's beam search through the graph of stage 7."""

from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from ballast.config.schema import Config, DecodeConfig
from ballast.decode.decoders.base import Request, UtteranceDecoder
from ballast.decode.freshness import result_changes
from ballast.decode.hypotheses import Search
from ballast.decode.plan import DecodePlan, Weights, read_plan
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE, read_info
from ballast.storage.origins import refuse_stale
from ballast.storage.variants import find_variant, key_of
from ballast.system.installed import k2_fix_command, k2_is_installed

if TYPE_CHECKING:
    from ballast.decode.recogniser import Recogniser


class GraphDecoder(UtteranceDecoder):
    """Tries a grid of weights on dev, and applies the best pair to the other sets."""

    def is_wanted(self, config: Config, graph: Path) -> bool:
        return config.graph.enabled and graph.is_dir()

    def obstacle(self) -> str | None:
        if k2_is_installed():
            return None
        return f"a graph needs k2, so decoding is greedy; to add it, run: {k2_fix_command()}"

    def plan(self, plan: DecodePlan, request: Request) -> DecodePlan:
        if request.graph is None:
            raise InputError("decoding with a graph needs one; add --graph data/graph.")
        info = read_info(request.graph / INFO_FILE, "graph", "run stage 7 first (--stage 7)")
        trials = [_chosen_weights(request.tuned_on)] if request.tuned_on else _grid(request.config)
        graph, variant = str(request.graph), key_of(request.graph)
        return replace(
            plan, graph=graph, graph_variant=variant, language_model=info["language_model"], trials=trials
        )

    def open_search(self, recogniser: "Recogniser", plan: DecodePlan, config: DecodeConfig) -> Search:
        from ballast.decode.graph.compile import Graph
        from ballast.decode.graph.search import GraphSearch

        assert plan.graph is not None, "its plan names one"
        recogniser.saved.require_ctc("decoding with a graph", "set graph.enabled=false")
        graph = Graph.load(find_variant(Path(plan.graph), plan.graph_variant), recogniser.lang)
        search = GraphSearch(graph, recogniser.lang, config, plan.trials[0], recogniser.device)
        return partial(search, trials=plan.trials)


def _chosen_weights(folder: Path) -> Weights:
    refuse_stale(result_changes(folder))
    if (chosen := read_plan(folder).chosen) is None:
        raise InputError(f"{folder} has chosen no weights; decode dev with the graph first (--stage 8).")
    return chosen


def _grid(config: DecodeConfig) -> list[Weights]:
    """Returns every pair of weights. The middle of the grid comes first, and so also wins ties."""
    axes = [sorted(set(values)) for values in (config.lm_weights, config.word_penalties)]

    def distance(trial: Weights) -> int:
        return sum(abs(axis.index(value) - len(axis) // 2) for axis, value in zip(axes, trial, strict=True))

    return sorted((Weights(*pair) for pair in product(*axes)), key=distance)
