"""Speech to text with a trained model.

from ballast.transcription import Transcriber

transcribe = Transcriber("exp/ctc/final")
print(transcribe("talk.mp3").text)
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from ballast.data.corpus.audio import BadAudio
from ballast.decode.decoders.base import GREEDY, Request, UtteranceDecoder, choose_decoder, find_decoder
from ballast.decode.decoders.graph import GraphDecoder
from ballast.decode.graph.origin import fits
from ballast.decode.long_audio import stretches
from ballast.decode.plan import DecodePlan, Weights
from ballast.decode.recogniser import Recogniser
from ballast.decode.results import dev_plan, search_settings
from ballast.decode.words import Word, timed_words
from ballast.errors import InputError, warn
from ballast.models.saved import SavedModel
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import changes_of, earliest
from ballast.storage.variants import find_variant
from ballast.system.devices import pick_device
from ballast.text.lang import Lang
from ballast.text.normalisation import is_unspaced

__all__ = ["BadAudio", "Transcriber", "Transcript", "Word"]


@dataclass(frozen=True)
class Transcript:
    """The text of a recording, and its words with their times."""

    text: str
    words: list[Word]


class Transcriber:
    """Transcribes audio files: greedily, unless `graph` names a folder of stage 7.

    While the model is in its experiment, the beams are that run's, and the weights default to those that
    stage 8 chose on dev. `hotwords` are names or phrases to favour, which needs `graph`. Each point of
    `hotword_boost` makes them ten times as likely.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        *,
        graph: str | PathLike[str] | None = None,
        lm_weight: float | None = None,
        word_penalty: float | None = None,
        hotwords: Iterable[str] = (),
        hotword_boost: float = 0.0,
        device: str = "auto",
    ) -> None:
        hotwords = [hotwords] if isinstance(hotwords, str) else list(hotwords)
        if hotwords and graph is None:
            raise InputError("hotwords need a language model; give a graph, such as data/graph.")
        saved = SavedModel.load(Path(model))
        saved.require_ctc("transcribing", "for nanopore reads, use `ballast basecall`")
        self._recognise, self._long_seconds = Recogniser(saved, pick_device(device)), saved.long_seconds
        self._recognise.check_takes_audio()
        tuned = dev_plan(Path(model), "graph")
        search = search_settings(Path(model), tuned).model_copy(update={"nbest": 0})
        request = Request(search, graph=None if graph is None else _graph_for(tuned, saved.lang, Path(graph)))
        decoder = GraphDecoder(hotwords, hotword_boost) if hotwords else _usable_decoder(request)
        usual = tuned.chosen if tuned and tuned.chosen else Weights()
        weights = Weights(
            usual.lm_weight if lm_weight is None else lm_weight,
            usual.word_penalty if word_penalty is None else word_penalty,
        )
        plan = decoder.plan(
            DecodePlan(decoder.name, prior_weight=tuned.prior_weight if tuned else None), request
        )
        self._search = decoder.open_search(self._recognise, replace(plan, trials=[weights]), search)

    def __call__(self, audio: str | PathLike[str]) -> Transcript:
        """Transcribes a file of any rate and length. Raises `BadAudio` if it cannot be read."""
        lang, seconds = self._recognise.lang, self._recognise.frame_seconds
        texts, words = [], []
        for first, log_probs in stretches(Path(audio), self._recognise, self._long_seconds):
            best = self._search([log_probs])[0].best[0]
            texts.append(best.text)
            words += timed_words(best.text, best.path, log_probs, lang, seconds, offset=first * seconds)
        has_no_spaces = is_unspaced(texts) and not any(" " in text for text in texts)
        return Transcript(("" if has_no_spaces else " ").join(filter(None, texts)), words)


def _usable_decoder(request: Request) -> UtteranceDecoder:
    """Returns the decoder for the request; or, with a warning, the greedy one if that cannot run here."""
    decoder = choose_decoder(None, request)
    if obstacle := decoder.obstacle(request.graph):
        warn(obstacle)
        decoder = find_decoder(GREEDY)
    assert isinstance(decoder, UtteranceDecoder), "the others need a data directory"
    return decoder


def _graph_for(plan: DecodePlan | None, lang: Lang, graph: Path) -> Path:
    """Returns `graph`; or that of dev's `plan`, if another experiment has left one that does not fit."""
    if (own := find_variant(graph, plan.graph_variant if plan else None)) != graph:
        if not graph.is_dir() or not fits(graph, lang):
            graph = own
        else:
            warn(f"{graph} is not the graph with which stage 8 decoded this model; that one is now {own}.")
    if change := earliest(changes_of(graph / INFO_FILE)):
        warn(f"{change}; stage 7 builds it again.")
    return graph
