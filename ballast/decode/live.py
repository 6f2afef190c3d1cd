"""Transcribes audio as it arrives, with any model, by running it again and again over the last seconds."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ballast.data.corpus.arrays import as_samples, checked_rate
from ballast.decode.edges import cover
from ballast.decode.long_audio import longest_pause
from ballast.decode.loudness import LEVELS_PER_SECOND, Meter
from ballast.decode.searcher import Searcher
from ballast.decode.words import Transcript, Word, timed_words
from ballast.errors import InputError
from ballast.text.lang import BLANK_ID

DELAY, CONTEXT, PAUSE = 1.0, 6.0, 0.8  # seconds
_LONGEST_SECONDS = 20  # of speech without an endpoint
_MOST_SECONDS = 60  # of any setting
_IMPOSSIBLE = -20.0  # as a log probability
_CHUNK_SHARE, _SEAM_SHARE = 0.5, 0.3  # of the delay; of a chunk, in which its end may be chosen


@dataclass(frozen=True)
class Update:
    """The words since the last endpoint. The next update replaces them, unless they are final."""

    text: str
    words: list[Word]  # with times from the start of the stream
    is_final: bool


class Stream:
    """Live audio that is being transcribed. `Transcriber.stream` makes one, and describes its settings."""

    def __init__(
        self,
        searcher: Searcher,
        rate: int,
        delay: float = DELAY,
        context: float = CONTEXT,
        pause: float = PAUSE,
    ) -> None:
        self._searcher, self._recognise, self._rate = searcher, searcher.recognise, checked_rate(rate)
        self._seconds = seconds = searcher.recognise.frame_seconds
        for name, value, least in [
            ("delay", delay, 2 * seconds),
            ("context", context, 0),
            ("pause", pause, seconds),
        ]:
            if not least <= value <= _MOST_SECONDS:
                raise InputError(
                    f"a stream's {name} is {value:g} s; choose from {least:g} to {_MOST_SECONDS}."
                )
        # All places and lengths are in the model's output frames.
        self._delay, self._context, self._pause = (int(s / seconds + 1e-6) for s in (delay, context, pause))
        self._chunk = max(1, round(_CHUNK_SHARE * self._delay))
        self._samples, self._dropped, self._meter = np.zeros(0, np.float32), 0, Meter(self._rate)
        self._pending = torch.zeros(0, len(self._recognise.lang.tokens))  # the scores since the endpoint
        self._done, self._shown, self._is_finished = 0, "", False

    def feed(self, samples: ArrayLike) -> list[Update]:
        """Takes the next samples, and returns what is new. How they are divided makes no difference."""
        if self._is_finished:
            raise InputError("this stream is finished; start another.")
        mono = as_samples(samples)
        self._samples, updates = np.concatenate([self._samples, mono]), []
        self._meter.add(mono)
        while (end := self._place(self._done + self._delay)) <= len(self._samples):
            scores = self._scores_until(end)[: self._chunk]
            # Two windows may place a token a frame apart, so a chunk ends on its surest blank.
            early = len(scores) - 1 - int(_SEAM_SHARE * len(scores))
            self._take(
                scores[: early + 1 + int(scores[early:, BLANK_ID].argmax())] if len(scores) else scores
            )
            updates += self._updates()
        return updates

    def finish(self) -> list[Update]:
        """Ends the stream, and returns the last words."""
        if self._is_finished:
            return []
        self._take(self._scores_until(len(self._samples)))
        self._is_finished = True
        return self._final(len(self._pending))

    def _place(self, frame: int) -> int:
        """Returns where a frame starts among the samples that are held."""
        return round(frame * self._seconds * self._rate) - self._dropped

    def _scores_until(self, end: int) -> Tensor:
        """Runs the model on the held samples up to `end`, and returns the scores of the new frames."""
        features = self._recognise.front_end(self._samples[:end], self._rate)
        return self._recognise([features])[0][min(self._done, self._context) :].cpu()

    def _take(self, scores: Tensor) -> None:
        if not len(scores):  # the model needs more than the delay for a frame; a blank keeps time going
            scores = torch.full((1, self._pending.size(1)), _IMPOSSIBLE)
            scores[0, BLANK_ID] = 0
        self._pending, self._done = torch.cat([self._pending, scores]), self._done + len(scores)
        unneeded = self._place(max(0, self._done - self._context))
        self._samples, self._dropped = self._samples[unneeded:], self._dropped + unneeded

    def _updates(self) -> list[Update]:
        is_silent = np.isin(self._pending.argmax(dim=1).numpy(), [BLANK_ID, *self._recognise.lang.separators])
        updates = []
        if len(is_silent) >= self._pause and is_silent[-self._pause :].all():
            updates = self._final(len(is_silent) - self._pause // 2, has_speech=not is_silent.all())
        elif len(is_silent) * self._seconds > _LONGEST_SECONDS:
            start = len(is_silent) // 2
            updates = self._final(start + longest_pause(self._pending[start:], self._recognise.lang.space))
        if (best := self._recognise.best_path(self._pending)).text != self._shown:
            offset = (self._done - len(self._pending)) * self._seconds
            words = timed_words(
                best.text, best.path, self._pending, self._recognise.lang, self._seconds, offset
            )
            updates.append(self._update(Transcript(best.text, words), self._done, is_final=False))
            self._shown = best.text
        return updates

    def _final(self, count: int, has_speech: bool = True) -> list[Update]:
        """Searches the first `count` pending frames, and forgets them."""
        first, updates = self._done - len(self._pending), []
        found = self._searcher.search(self._pending[:count], first) if has_speech else Transcript("", [])
        if found.text or self._shown:
            updates.append(self._update(found, first + count, is_final=True))
        self._pending, self._shown = self._pending[count:], ""
        self._meter.forget((first + count) * self._seconds)
        return updates

    def _update(self, found: Transcript, end: int, is_final: bool) -> Update:
        levels = self._meter.levels[
            : max(0, round(end * self._seconds * LEVELS_PER_SECOND) - self._meter.first)
        ]
        return Update(found.text, cover(found.words, levels, self._meter.first / LEVELS_PER_SECOND), is_final)
