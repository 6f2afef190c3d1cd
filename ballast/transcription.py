"""Speech to text with a trained model.

from ballast.transcription import Transcriber

transcribe = Transcriber("exp/ctc/final")
print(transcribe("talk.mp3").text)
"""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from ballast.config.schema import DecodeConfig
from ballast.data.corpus.audio import BadAudio
from ballast.decode.graph.compile import Graph
from ballast.decode.graph.search import GraphSearch, Weights, best_path
from ballast.decode.long_audio import stretches
from ballast.decode.recogniser import Recogniser, require_ctc
from ballast.decode.results import TUNING_FOLDER, WER_FILE, read_plan
from ballast.decode.words import Word, timed_words
from ballast.errors import warn
from ballast.models.saved import SavedModel
from ballast.system.devices import pick_device
from ballast.system.installed import k2_fix_command, k2_is_installed
from ballast.text.normalisation import is_unspaced

__all__ = ["BadAudio", "Transcriber", "Transcript", "Word"]


@dataclass(frozen=True)
class Transcript:
    text: str
    words: list[Word]


class Transcriber:
    """Decodes greedily, unless `graph` names a folder of stage 7.

    The weights default to those that stage 8 chose on dev, if the model is still in its experiment.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        *,
        graph: str | PathLike[str] | None = None,
        lm_weight: float | None = None,
        word_penalty: float | None = None,
        device: str = "auto",
    ) -> None:
        saved, where = SavedModel.load(Path(model)), pick_device(device)
        require_ctc(saved, "transcribing", "for nanopore reads, use `ballast basecall`")
        self._recognise, self._long_seconds = Recogniser(saved, where), saved.long_seconds
        self._recognise.check_takes_audio()
        self._search = None
        if graph is not None and not k2_is_installed():
            warn(f"a graph needs k2, so decoding is greedy; to add it, run: {k2_fix_command()}")
        elif graph is not None:
            usual = _tuned_weights(Path(model))
            weights = Weights(
                usual.lm_weight if lm_weight is None else lm_weight,
                usual.word_penalty if word_penalty is None else word_penalty,
            )
            self._search = GraphSearch(
                Graph.load(Path(graph), saved.lang), saved.lang, DecodeConfig(), weights, where
            )

    def __call__(self, audio: str | PathLike[str]) -> Transcript:
        """`audio` is a file of any rate and length. Raises `BadAudio` if it cannot be read."""
        lang, seconds = self._recognise.lang, self._recognise.frame_seconds
        texts, words = [], []
        for first, log_probs in stretches(Path(audio), self._recognise, self._long_seconds):
            best = self._search([log_probs])[0].best[0] if self._search else best_path(log_probs, lang)
            texts.append(best.text)
            words += timed_words(best.text, best.path, log_probs, lang, seconds, offset=first * seconds)
        has_no_spaces = is_unspaced(texts) and not any(" " in text for text in texts)
        return Transcript(("" if has_no_spaces else " ").join(filter(None, texts)), words)


def _tuned_weights(model: Path) -> Weights:
    for exp in (model, model.resolve().parent):
        if (exp / TUNING_FOLDER / WER_FILE).exists() and (chosen := read_plan(exp / TUNING_FOLDER).chosen):
            return Weights(*chosen)
    return Weights()
