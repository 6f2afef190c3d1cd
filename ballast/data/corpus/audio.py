"""Reads audio samples from a file, from a command's output, or from a segment of either.

Lengths come from the decoded samples, not from what a header or a manifest claims.
"""

import errno
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import soundfile

from ballast.data.corpus.bad_audio import AudioAway, BadAudio
from ballast.data.corpus.sound_files import open_sound
from ballast.data.corpus.utterances import Command, Segment
from ballast.errors import OUT_OF_SPACE

MIN_SECONDS = 0.025  # one window of a filterbank
PLAIN_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff"}
_PHONE_SUFFIXES = {".m4a", ".m4b", ".aac", ".amr", ".3gp", ".caf", ".wma", ".mka", ".weba"}
_VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".mpg", ".mpeg", ".mts", ".wmv", ".flv"}
AUDIO_SUFFIXES = PLAIN_SUFFIXES | _PHONE_SUFFIXES | _VIDEO_SUFFIXES
# An utterance goes through the model in one piece, and attention needs memory in the square of its length.
MAX_SECONDS = 300
_MAX_OVERSHOOT_SECONDS = 0.5  # as in Kaldi's extract-segments
LOUDEST_PEAK = 8  # full scale is 1; lossy decoders overshoot it a little
_NO_ROOM_BYTES = 1 << 16
_CANCELLED = 0.25  # of the power that the mean of unrelated channels would have


@dataclass(frozen=True)
class Audio:
    """Decoded mono audio, with a record of what was changed on reading it."""

    samples: np.ndarray  # float32, one channel
    rate: int
    mixed_channels: int  # how many channels were made into it
    overshoot: float  # seconds of the segment that lay past the recording's end
    sole_channel: int | None = None  # that was taken in place of a mean in which the channels cancel

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


class Header(NamedTuple):
    """The form of a recording."""

    rate: int
    channels: int


def read_audio(source: Path | Command, segment: Segment | None = None) -> Audio:
    """Decodes a recording, or a segment of it, to mono at its own sample rate.

    Raises `BadAudio` if it is unreadable, truncated, not finite or longer than `MAX_SECONDS`.
    """
    with AudioStream(source, segment) as stream:
        samples = stream.read(MAX_SECONDS * stream.rate + 1)
    if len(samples) > MAX_SECONDS * stream.rate:
        raise BadAudio(
            "too_long",
            f"{stream.name} is longer than the limit of {MAX_SECONDS} s; `ballast segment` cuts it",
        )
    return Audio(samples, stream.rate, stream.channels, stream.overshoot, stream.sole_channel)


def read_header(path: Path) -> Header | None:
    """Returns the form of a recording, or None if it cannot be read, which the audit will explain."""
    with suppress(BadAudio), AudioStream(path) as stream:
        return Header(stream.rate, stream.channels)
    return None


def read_seconds(path: Path) -> float | None:
    """Returns a recording's duration, or None if it cannot be read. For M4A or video, that decodes it all."""
    with suppress(BadAudio), AudioStream(path) as stream:
        return (stream.frames or sum(iter(lambda: len(stream.read(1 << 20)), 0))) / stream.rate
    return None


class AudioStream:
    """A reader that decodes a recording of any length, or a segment of it, block by block."""

    def __init__(
        self, source: Path | Command, segment: Segment | None = None, is_piped: bool = False
    ) -> None:
        """`is_piped` says that the file is a copy of standard input."""
        self.name = (
            "the command's output"
            if isinstance(source, Command)
            else "standard input"
            if is_piped
            else str(source)
        )
        self._segment = segment = segment or Segment()
        # A program cannot go back in a pipe to mend the header.
        self._has_true_header = isinstance(source, Path) and not is_piped
        with _explained(self.name), ExitStack() as stack:
            file = _run(source) if isinstance(source, Command) else stack.enter_context(source.open("rb", 0))
            self._sound = sound = stack.enter_context(closing(open_sound(file, self.name)))
            self.rate, self.frames = sound.rate, sound.frames
            self.channels = sound.channels if segment.channel is None else 1
            if segment.channel is not None and segment.channel >= sound.channels:
                raise BadAudio(
                    "bad_segment", f"asks for channel {segment.channel}, counting from 0, of {sound.channels}"
                )
            self._check_segment(sound.frames)
            self._position = self._first = round(segment.start * self.rate)
            self._last = None if segment.end is None else round(segment.end * self.rate)
            if self._first:
                sound.seek(self._first)
            self._open = stack.pop_all()
        self.overshoot = 0.0
        self.sole_channel: int | None = None

    def __enter__(self) -> "AudioStream":
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @property
    def seconds(self) -> float:
        """How much has been read."""
        return (self._position - self._first) / self.rate

    def read(self, count: int) -> np.ndarray:
        """Returns the next `count` mono samples, or fewer at the end."""
        count = count if self._last is None else min(count, self._last - self._position)
        with _explained(self.name):
            channels = self._sound.read(count)  # (samples, channels)
            self._position += len(channels)
            if len(channels) < count:
                self._check_end()
        if (channel := self._segment.channel) is not None:
            channels = channels[:, channel : channel + 1]
        samples, self.sole_channel = mix_down(channels, self.name, self.sole_channel)
        return samples

    def _check_segment(self, frames: int | None) -> None:
        start, length = self._segment.start, float("inf") if frames is None else frames / self.rate
        end = length if self._segment.end is None else self._segment.end
        is_inside = 0 <= start < min(end, length) and end <= length + _MAX_OVERSHOOT_SECONDS
        if not is_inside and not self._segment.is_whole:
            recording = "" if frames is None else f" of a recording of {length:.3f} s"
            raise BadAudio("bad_segment", f"runs from {start:g} to {end:g} s{recording}")

    def _check_end(self) -> None:
        if self._segment.is_whole:
            if self._has_true_header and (present := self._sound.share_present(self._position)) < 0.98:
                raise BadAudio(
                    "truncated", f"{self.name} holds {present:.0%} of the audio that its header announces"
                )
            return
        if self.frames is None:
            if self._position == self._first:
                raise BadAudio(
                    "bad_segment", f"starts at {self._segment.start:g} s, past the recording's end"
                )
            self._check_segment(self._position)
        elif (
            self._position < min(self._last or self.frames, self.frames) - _MAX_OVERSHOOT_SECONDS * self.rate
        ):
            raise BadAudio("truncated", f"{self.name} ends {self.seconds:.2f} s into the segment")
        self.overshoot = max(0, (self._last or 0) - self._position) / self.rate


def mix_down(channels: np.ndarray, name: str, sole: int | None = None) -> tuple[np.ndarray, int | None]:
    """Returns the mean of the channels (T, C). If they cancel, it returns the channel `sole`, or the loudest.

    That channel's number comes second.
    """
    if broken := int(channels.size - np.isfinite(channels).sum()):
        raise BadAudio(
            "not_finite", f"{broken} of the samples of {name} are NaN or infinite; export it again"
        )
    if channels.shape[1] == 1 or not len(channels):
        return np.ascontiguousarray(channels[:, 0]), sole
    mean, powers = channels.mean(axis=1), np.array([channel.var() for channel in channels.T])
    if mean.var() >= _CANCELLED * powers.mean() / len(powers):
        return mean, sole
    sole = int(powers.argmax()) if sole is None else sole
    return np.ascontiguousarray(channels[:, sole]), sole


def list_files(folder: Path) -> list[Path]:
    """Lists the files under `folder`, at any depth and following links.

    Hidden files and folders, such as those that macOS adds to archives, are left out.
    """
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        files += [Path(parent, name) for name in sorted(names) if is_new and not name.startswith(".")]
    return files


def forget_last_command() -> None:
    """Makes this thread's next read run its command again, even if that is the command of its last read."""
    _last.command = None


class _LastCommand(threading.local):
    """The outcome of the last command, kept because the segments of a recording are read one after another.

    Each thread has its own, since readers of one open file would move each other's position in it.
    """

    command: Command | None = None
    output: IO[bytes]
    failure: str | None

    def run(self, command: Command) -> None:
        self.command = None
        self.output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed when it is replaced)
        result = subprocess.run(
            command.line, shell=True, stdin=subprocess.DEVNULL, stdout=self.output, stderr=subprocess.PIPE
        )
        status, complaint = result.returncode, " ".join(result.stderr.decode(errors="replace").split())[-300:]
        if status and shutil.disk_usage(tempfile.gettempdir()).free < _NO_ROOM_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())
        self.failure = (
            f"the command exited with status {status}: {complaint or 'no message'}" if status else None
        )
        self.command = command


_last = _LastCommand()


def _run(command: Command) -> IO[bytes]:
    if _last.command != command:
        _last.run(command)
    if _last.failure:
        # What it wrote before failing may look like sound audio that is merely short.
        raise AudioAway("pipe_failed", _last.failure)
    return _last.output


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise BadAudio("unreadable", f"{name} is damaged ({cause}); copy it again") from None
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in OUT_OF_SPACE:
            raise  # it is no fault of this utterance, which must not be dropped for it
        cause, kind = (error.strerror, AudioAway) if isinstance(error, OSError) else (str(error), BadAudio)
        raise kind("unreadable", f"cannot open {name} ({cause}); check the path") from None
