"""Decoding with the language model of stage 7: through k2's graph, or by flashlight's beam search."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from ballast.config.schema import Config, DecodeConfig
from ballast.data.corpus.tables import read_transcripts
from ballast.data.features.feature_set import load_features
from ballast.decode.decoders.base import Job, Request, UtteranceDecoder
from ballast.decode.freshness import result_changes
from ballast.decode.graph.folder import REBUILD, Engine, GraphInfo
from ballast.decode.graph.tuning import climb
from ballast.decode.hypotheses import Search
from ballast.decode.plan import DecodePlan, Weights, read_plan
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import refuse_stale
from ballast.storage.variants import find_variant, key_of
from ballast.system import installed
from ballast.text.lang import Lang
from ballast.text.scoring import Scores, compare_transcripts

if TYPE_CHECKING:
    from ballast.decode.recogniser import Recogniser

_USUAL_PRIOR_WEIGHT = 0.4  # where none has been tuned
_TUNING_SECONDS, _TUNING_HYPOTHESES = 1200, 100


class GraphDecoder(UtteranceDecoder):
    """Tries a grid of weights on dev, and applies the best to the other sets.

    With `hotwords`, flashlight searches whichever engine stage 7 chose, since only it takes them.
    """

    def __init__(self, hotwords: Sequence[str] = (), boost: float = 0.0) -> None:
        self._hotwords, self._boost = hotwords, boost

    def is_wanted(self, config: Config, graph: Path) -> bool:
        return config.graph.enabled and graph.is_dir()

    def obstacle(self, graph: Path | None) -> str | None:
        if not (graph and (graph / INFO_FILE).exists()):
            return None  # `plan` will object
        info = GraphInfo.read(graph)
        return None if info.usable_engine() else f"decoding is greedy, since {_lack(graph, info)}"

    def plan(self, plan: DecodePlan, request: Request) -> DecodePlan:
        if request.graph is None:
            raise InputError("decoding with a graph needs one; add --graph data/graph.")
        graph, source = request.graph, GraphInfo.read(request.graph).language_model
        plan = replace(plan, graph=str(graph), graph_variant=key_of(graph), language_model=source)
        if not request.tuned_on:
            return replace(plan, trials=_grid(request.config))
        weights = _chosen_weights(request.tuned_on)
        return replace(plan, trials=[weights], prior_weight=read_plan(request.tuned_on).prior_weight)

    def needs_tuning(self, plan: DecodePlan) -> bool:
        axes = DecodeConfig.model_validate(plan.search or {})
        is_dev = plan.trials == _grid(axes) and plan.prior_weight is None
        return is_dev and GraphInfo.read(_folder_of(plan)).usable_engine() is Engine.FLASHLIGHT

    def tune(self, job: Job, folder: Path) -> DecodePlan:
        from ballast.decode.graph.beam import BeamSearch
        from ballast.decode.recogniser import Recogniser

        job.model.require_ctc("decoding with a graph", "set graph.enabled=false")
        recogniser, config = Recogniser(job.model, job.device), job.config.decode
        texts = read_transcripts(folder / "ref")
        sample = job.features.examples[:: max(1, round(job.features.hours * 3600 / _TUNING_SECONDS))]
        scores = [recogniser([load_features(example)])[0].cpu() for example in sample]
        references = {example.id: texts[example.id] for example in sample}
        search = BeamSearch(_folder_of(job.plan), recogniser.lang)
        quick = config.model_copy(
            update={"hypotheses": min(config.hypotheses, _TUNING_HYPOTHESES), "nbest": 0}
        )

        def errors_at(weights: Weights, prior_weight: float) -> int:
            found = (result.best[0].text for result in search(scores, quick, [weights], prior_weight))
            hypotheses = dict(zip(references, found, strict=True))
            total = Scores.of(compare_transcripts(references, hypotheses, job.plan.score_by)).total
            print(
                f"prior_weight {prior_weight:g} lm_weight {weights[0]:g} word_penalty {weights[1]:g} {total}"
            )
            return total.errors

        trials, prior_weight = climb(config, errors_at)
        return replace(job.plan, trials=trials, prior_weight=prior_weight)

    def open_search(self, recogniser: "Recogniser", plan: DecodePlan, config: DecodeConfig) -> Search:
        recogniser.saved.require_ctc("decoding with a graph", "set graph.enabled=false")
        folder, lang = _folder_of(plan), recogniser.lang
        info = GraphInfo.read(folder, lang)
        if self._hotwords or info.usable_engine() is Engine.FLASHLIGHT:
            return self._open_beam_search(folder, info, lang, plan, config)
        if not info.usable_engine():
            raise InputError(_lack(folder, info))
        from ballast.decode.graph.compile import Graph
        from ballast.decode.graph.search import GraphSearch

        search = GraphSearch(Graph.load(folder, lang), lang, config, plan.trials[0], recogniser.device)
        return partial(search, trials=plan.trials)

    def _open_beam_search(
        self, folder: Path, info: GraphInfo, lang: Lang, plan: DecodePlan, config: DecodeConfig
    ) -> Search:
        if not info.spellings:
            raise InputError(f"{folder} is from a release without hotwords; {REBUILD}.")
        if not installed.flashlight_is_installed():
            raise InputError(f"hotwords need {installed.FLASHLIGHT}.")
        from ballast.decode.graph.beam import BeamSearch
        from ballast.decode.graph.hotwords import spell_hotwords

        guests = spell_hotwords(self._hotwords, lang, info.of_tokens, self._boost)
        # Weights that were chosen for k2's graph were chosen without a prior.
        usual = 0.0 if info.engine is Engine.K2 else _USUAL_PRIOR_WEIGHT
        prior_weight = usual if plan.prior_weight is None else plan.prior_weight
        search = BeamSearch(folder, lang)
        return partial(search, config=config, trials=plan.trials, prior_weight=prior_weight, hotwords=guests)


def _lack(graph: Path, info: GraphInfo) -> str:
    """Says what must be installed to search a graph that no engine here can."""
    if info.engine is Engine.FLASHLIGHT:
        return f"{graph} needs {installed.FLASHLIGHT}; add that, or {REBUILD}."
    return f"{graph} needs k2; {REBUILD}, or add k2 with: {installed.k2_fix_command()}"


def _folder_of(plan: DecodePlan) -> Path:
    assert plan.graph is not None, "its plan names one"
    return find_variant(Path(plan.graph), plan.graph_variant)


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
