"""A decoder, which adds an exclamation mark to the greedy transcript."""

from ballast.decode.decoders.base import UtteranceDecoder
from ballast.decode.hypotheses import SearchResult


class Shout(UtteranceDecoder):
    def open_search(self, recogniser, plan, config):
        def search(batch):
            paths = map(recogniser.best_path, batch)
            return [SearchResult([best._replace(text=f"{best.text} !")]) for best in paths]

        return search
