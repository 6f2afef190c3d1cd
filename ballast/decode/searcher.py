"""From audio of any length to its words, with the search and the weights that suit a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ballast.data.batches.sampler import batches_by_length
from ballast.decode.decoders.base import GREEDY, Request, UtteranceDecoder, choose_decoder, find_decoder
from ballast.decode.decoders.graph import GraphDecoder
from ballast.decode.edges import cover
from ballast.decode.graph.origin import fits
from ballast.decode.long_audio import WHOLE_SECONDS, stretches
from ballast.decode.loudness import Metered, Resumed, Samples, levels_of
from ballast.decode.plan import DecodePlan, Weights
from ballast.decode.recogniser import Recogniser
from ballast.decode.results import dev_plan, search_settings
from ballast.decode.words import Transcript, timed_words
from ballast.errors import warn
from ballast.models.saved import SavedModel
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import changes_of, earliest
from ballast.storage.variants import find_variant
from ballast.system.devices import pick_device
from ballast.text.lang import Lang
from ballast.text.normalisation import is_unspaced

_BATCH_SECONDS = 100


class Searcher:
    """The search for the model in the folder `model`. `Transcriber` describes the other arguments."""

    def __init__(
        self,
        recognise: Recogniser,
        model: Path,
        graph: Path | None = None,
        lm_weight: float | None = None,
        word_penalty: float | None = None,
        hotwords: Sequence[str] = (),
        hotword_boost: float = 0.0,
    ) -> None:
        self.recognise = recognise
        recognise.check_takes_audio()
        tuned = dev_plan(model, "graph")
        search = search_settings(model, tuned).model_copy(update={"nbest": 0})
        request = Request(search, graph=graph and graph_for(tuned, recognise.lang, graph))
        decoder = GraphDecoder(hotwords, hotword_boost) if hotwords else _usable_decoder(request)
        usual = tuned.chosen if tuned and tuned.chosen else Weights()
        weights = Weights(
            usual.lm_weight if lm_weight is None else lm_weight,
            usual.word_penalty if word_penalty is None else word_penalty,
        )
        plan = DecodePlan(decoder.name, prior_weight=tuned.prior_weight if tuned else None)
        plan = replace(decoder.plan(plan, request), trials=[weights])
        self._search = decoder.open_search(recognise, plan, search)
        own = dev_plan(model, decoder.method)
        self._calibration = own.calibration if own else None

    @classmethod
    def load(cls, model: Path, device: str, *settings: Any) -> "Searcher":
        saved = SavedModel.load(model)
        saved.require_ctc("transcribing", "for nanopore reads, use `ballast basecall`")
        return cls(Recogniser(saved, pick_device(device)), model, *settings)

    def transcribe_all(self, recordings: Sequence[Samples]) -> list[Transcript]:
        """Transcribes each. Those that are short go through the model together."""
        front_end, found, short = self.recognise.front_end, dict[int, Transcript](), []
        for place, audio in enumerate(recordings):
            samples = audio.read(WHOLE_SECONDS * audio.rate + 1)
            if len(samples) > WHOLE_SECONDS * audio.rate:
                found[place] = self.transcribe(Resumed(samples, audio))
            else:
                short.append((place, front_end(samples, audio.rate), levels_of(samples, audio.rate)))
        lengths = np.array([len(features) for _, features, _ in short])
        for rows in batches_by_length(lengths, front_end.frames(_BATCH_SECONDS)):
            for row, log_probs in zip(rows, self.recognise([short[row][1] for row in rows]), strict=True):
                (place, _, levels), heard = short[row], self.search(log_probs.cpu())
                found[place] = Transcript(heard.text, cover(heard.words, levels))
        return [found[place] for place in range(len(found))]

    def transcribe(self, audio: Samples) -> Transcript:
        stream = Metered(audio)
        parts = [self.search(log_probs, first) for first, log_probs in stretches(stream, self.recognise)]
        texts = [part.text for part in parts]
        has_no_spaces = is_unspaced(texts) and not any(" " in text for text in texts)
        words = cover([word for part in parts for word in part.words], stream.meter.levels)
        return Transcript(("" if has_no_spaces else " ").join(filter(None, texts)), words)

    def search(self, log_probs: Tensor, first: int = 0) -> Transcript:
        """Searches log probabilities (T, V) that start at the frame `first`. The times are of emissions."""
        best, seconds = self._search([log_probs])[0].best[0], self.recognise.frame_seconds
        words = timed_words(
            best.text, best.path, log_probs, self.recognise.lang, seconds, first * seconds, self._calibration
        )
        return Transcript(best.text, words)


def _usable_decoder(request: Request) -> UtteranceDecoder:
    """Returns the decoder for the request; or, with a warning, the greedy one if that cannot run here."""
    decoder = choose_decoder(None, request)
    if obstacle := decoder.obstacle(request.graph):
        warn(obstacle)
        decoder = find_decoder(GREEDY)
    assert isinstance(decoder, UtteranceDecoder), "the others need a data directory"
    return decoder


def graph_for(plan: DecodePlan | None, lang: Lang, graph: Path) -> Path:
    """Returns `graph`; or that of dev's `plan`, if another experiment has left one that does not fit."""
    if (own := find_variant(graph, plan.graph_variant if plan else None)) != graph:
        if not graph.is_dir() or not fits(graph, lang):
            graph = own
        else:
            warn(f"{graph} is not the graph with which stage 8 decoded this model; that one is now {own}.")
    if change := earliest(changes_of(graph / INFO_FILE)):
        warn(f"{change}; stage 7 builds it again.")
    return graph
