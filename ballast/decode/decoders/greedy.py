"""Greedy decoding: the best path, as the model's criterion finds it."""

from typing import TYPE_CHECKING

from ballast.config.schema import DecodeConfig
from ballast.decode.decoders.base import UtteranceDecoder
from ballast.decode.hypotheses import Search, SearchResult
from ballast.decode.plan import DecodePlan

if TYPE_CHECKING:
    from ballast.decode.recogniser import Recogniser


class Greedy(UtteranceDecoder):
    """A decoder that takes the best path. It needs no language model, and works for every criterion."""

    def open_search(self, recogniser: "Recogniser", plan: DecodePlan, config: DecodeConfig) -> Search:
        return lambda batch: [SearchResult([recogniser.best_path(scores)]) for scores in batch]
