"""Speech to text with a trained model.

from ballast.transcription import Transcriber

transcribe = Transcriber("exp/ctc/final")
print(transcribe("talk.mp3").text)
"""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from ballast.data.corpus.audio import AudioStream
from ballast.data.corpus.bad_audio import BadAudio
from ballast.decode.recogniser import Recogniser
from ballast.decode.searcher import Searcher
from ballast.decode.words import Transcript, Word
from ballast.errors import InputError
from ballast.models.saved import SavedModel
from ballast.system.devices import pick_device

__all__ = ["BadAudio", "Transcriber", "Transcript", "Word"]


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
        recognise, folder = Recogniser(saved, pick_device(device)), None if graph is None else Path(graph)
        self._searcher = Searcher(
            recognise, Path(model), folder, lm_weight, word_penalty, hotwords, hotword_boost
        )

    def __call__(self, audio: str | PathLike[str]) -> Transcript:
        """Transcribes a file of any rate and length. Raises `BadAudio` if it cannot be read."""
        with AudioStream(Path(audio)) as stream:
            return self._searcher.transcribe(stream)
