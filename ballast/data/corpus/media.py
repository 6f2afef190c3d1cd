"""Decodes what libsndfile cannot, with FFmpeg: M4A, WebM, video, and streams of unknown length."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from ballast.data.corpus.bad_audio import BadAudio
from ballast.system.extras import import_extra

_PRE_ROLL_SECONDS = 0.5  # a lossy codec needs the frames before a place to decode it exactly
_GAP_SECONDS = 0.05  # timestamps jitter by less
_LONGEST_GAP_SECONDS = 3600
_STATE_THEIR_LENGTH = ("mov", "matroska")


class MediaFile:
    """The first audio track of a file, on the timeline of its picture and its subtitles.

    Where the track starts late or has a gap, there is silence.
    """

    frames = None  # only decoding tells

    def __init__(self, file: IO[bytes], name: str, why: str) -> None:
        self._av, self._name = import_extra("av", f"{name}, which {why},"), name
        file.seek(0)
        with self._explained():
            # A playlist must not make FFmpeg open other files, or the network.
            self._container = self._av.open(
                file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore"
            )
            if not self._container.streams.audio:
                raise BadAudio("unreadable", f"{name} has no audio track")
            self._track = self._container.streams.audio[0]
            self._origin = (self._container.start_time or 0) / self._av.time_base
            if (first := next(frames := self._decoded(), None)) is None:
                raise BadAudio("empty", f"{name} has no samples")
            self._layout, self.rate, self.channels = first.layout, first.rate, first.layout.nb_channels
            self._blocks = self._on_timeline(first, frames, position=0)
        self._rest = np.zeros((0, self.channels), np.float32)

    def close(self) -> None:
        self._container.close()

    def seek(self, frame: int) -> None:
        """Moves from the start to this frame."""
        with self._explained():
            if (early := frame / self.rate - _PRE_ROLL_SECONDS) > _PRE_ROLL_SECONDS and self._can_seek():
                self._container.seek(int((self._origin + early) / self._track.time_base), stream=self._track)
                first = next(frames := self._decoded(), None)
                position = frame if first is None else min(frame, self._place_of(first))
                self._blocks = iter(()) if first is None else self._on_timeline(first, frames, position)
                frame -= position
        while frame and (skipped := len(self.read(min(frame, 1 << 20)))):
            frame -= skipped

    def read(self, count: int) -> np.ndarray:
        """Returns the next `count` frames (count, channels), or fewer at the end."""
        blocks, held = [self._rest], len(self._rest)
        with self._explained():
            while held < count and (block := next(self._blocks, None)) is not None:
                blocks.append(block)
                held += len(block)
        samples = np.concatenate(blocks)
        self._rest = samples[count:]
        return samples[:count]

    def share_present(self, decoded: int) -> float:
        """Returns the share of the announced audio that is there, given how many frames were."""
        announced = 0.0
        if self._container.format.name.startswith(_STATE_THEIR_LENGTH):
            if self._track.duration:
                announced = float(self._track.duration * self._track.time_base)
            elif clock := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", self._track.metadata.get("DURATION", "")):
                announced = 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) - self._origin
            elif len(self._container.streams) == 1:
                announced = (self._container.duration or 0) / self._av.time_base
        # An encoder's padding counts in the announced length.
        return min(1.0, (decoded / self.rate + 0.2) / announced) if announced else 1.0

    def _can_seek(self) -> bool:
        """Returns whether timestamps run through the file, which in chained Ogg streams they do not."""
        return self._container.format.name not in ("ogg", "nistsphere")

    def _decoded(self) -> Iterator[Any]:
        for packet in self._container.demux(self._track):
            try:
                yield from packet.decode()
            except self._av.InvalidDataError:
                if self._container.format.name != "mp3":  # where joined files have tags between their frames
                    raise

    def _place_of(self, frame: Any) -> int:
        return 0 if frame.time is None else max(0, round((frame.time - self._origin) * self.rate))

    def _on_timeline(self, frame: Any, frames: Iterator[Any], position: int) -> Iterator[np.ndarray]:
        form, convert = None, None
        while frame is not None:
            gap = self._place_of(frame) - position
            if _GAP_SECONDS < gap / self.rate < _LONGEST_GAP_SECONDS:
                yield np.zeros((gap, self.channels), np.float32)
                position += gap
            if convert is None or form != (frame.format.name, frame.layout.name, frame.rate):
                form = frame.format.name, frame.layout.name, frame.rate  # joined files may differ in these
                convert = self._av.AudioResampler("flt", self._layout, self.rate)
            for converted in convert.resample(frame):
                yield converted.to_ndarray().reshape(-1, self.channels)
                position += converted.samples
            frame = next(frames, None)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise BadAudio("unreadable", f"{self._name} is not readable audio ({error.strerror})") from None
