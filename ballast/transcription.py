"""Speech to text with a trained model.

from ballast.transcription import Transcriber

transcribe = Transcriber("exp/ctc/final")
print(transcribe("talk.mp3").text)
"""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import islice
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from ballast.data.corpus.arrays import ArrayStream
from ballast.data.corpus.audio import AudioStream
from ballast.data.corpus.bad_audio import BadAudio
from ballast.decode.live import CONTEXT, DELAY, PAUSE, Stream, Update
from ballast.decode.loudness import Samples
from ballast.decode.searcher import Searcher
from ballast.decode.words import Transcript, Word
from ballast.errors import InputError

__all__ = ["BadAudio", "Stream", "Transcriber", "Transcript", "Update", "Word"]

_OPEN_AT_ONCE = 64  # files


class Transcriber:
    """Transcribes audio: greedily, unless `graph` names a folder of stage 7.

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
        settings = None if graph is None else Path(graph), lm_weight, word_penalty, hotwords, hotword_boost
        self._searcher = Searcher.load(Path(model), device, *settings)

    def __call__(self, audio: str | PathLike[str] | ArrayLike, rate: int | None = None) -> Transcript:
        """Transcribes a file, or an array of samples at `rate`, of any length.

        An array is (samples,), or has up to 8 channels on either axis. It holds floats within ±1, int16 or
        int32. Raises `BadAudio` if the audio cannot be used.
        """
        with ExitStack() as stack:
            return self._searcher.transcribe(_opened(audio, rate, stack))

    def batch(
        self, recordings: Iterable[str | PathLike[str] | ArrayLike], rate: int | None = None
    ) -> list[Transcript]:
        """Transcribes each file or array. The short ones go through the model together, which suits a GPU."""
        rest, transcripts = iter([recordings] if isinstance(recordings, str) else recordings), []
        while some := list(islice(rest, _OPEN_AT_ONCE)):
            with ExitStack() as stack:
                transcripts += self._searcher.transcribe_all([_opened(audio, rate, stack) for audio in some])
        return transcripts

    def stream(
        self, rate: int, *, delay: float = DELAY, context: float = CONTEXT, pause: float = PAUSE
    ) -> Stream:
        """Starts to transcribe live audio at `rate`, in constant memory.

        A sound's words come at most `delay` seconds of audio after it. Each time, the model also hears the
        `context` seconds before. After `pause` seconds without a word, the words so far are final.
        """
        return Stream(self._searcher, rate, delay, context, pause)


def _opened(audio: str | PathLike[str] | ArrayLike, rate: int | None, stack: ExitStack) -> Samples:
    if isinstance(audio, str | PathLike):
        return stack.enter_context(AudioStream(Path(audio)))
    return ArrayStream(audio, rate)
