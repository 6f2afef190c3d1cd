"""Reads audio samples from a file, from a command's output, or from a segment of either.

Lengths come from the decoded samples, not from what a header or a manifest claims.
"""

import errno
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import soundfile

from ballast.data.corpus.utterances import Command, Segment
from ballast.errors import OUT_OF_SPACE, InputError

MIN_SECONDS = 0.025  # one window of a filterbank
AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff"}
# An utterance goes through the model in one piece, and attention needs memory in the square of its length.
MAX_SECONDS = 300
_MAX_OVERSHOOT_SECONDS = 0.5  # as in Kaldi's extract-segments
_UNKNOWN_LENGTH = 0x7FFF0000  # programs that stream a WAV file claim about this many bytes, or more
_NO_ROOM_BYTES = 1 << 16


class BadAudio(InputError):
    """An error that makes one utterance unusable and leaves the others unaffected.

    `reason` is its name in findings.jsonl.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class AudioAway(BadAudio):
    """Audio that the system or its command could not deliver, which may be different a moment later."""


@dataclass(frozen=True)
class Audio:
    """Decoded mono audio, with a record of what was changed on reading it."""

    samples: np.ndarray  # float32, one channel
    rate: int
    mixed_channels: int  # how many channels were averaged into it
    overshoot: float  # seconds of the segment that lay past the recording's end

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


def read_audio(source: Path | Command, segment: Segment | None = None) -> Audio:
    """Decodes a recording, or a segment of it, to mono at its own sample rate.

    Raises `BadAudio` if it is unreadable, truncated, not finite or longer than `MAX_SECONDS`.
    """
    name = "the command's output" if isinstance(source, Command) else str(source)
    with _explained(name):
        if isinstance(source, Command):
            return _decode(_run(source), name, segment, check_length=False)
        with source.open("rb", buffering=0) as file:
            return _decode(file, name, segment, check_length=segment is None or segment.is_whole)


class AudioStream:
    """A reader that decodes an audio file of any length block by block, from start to end."""

    def __init__(self, path: Path) -> None:
        self._name = str(path)
        with _explained(self._name):
            self._file = path.open("rb", buffering=0)
            self._sound = _open_sound(self._file, self._name)
        self.rate, self._decoded = self._sound.samplerate, 0

    def __enter__(self) -> "AudioStream":
        return self

    def __exit__(self, *_: object) -> None:
        self._sound.close()
        self._file.close()

    def read(self, count: int) -> np.ndarray:
        """Returns the next `count` mono samples, or fewer at the end of the file."""
        with _explained(self._name):
            channels = self._sound.read(count, dtype="float32", always_2d=True)
        self._decoded += len(channels)
        if len(channels) < count:
            _check_whole(_share_present(self._sound, self._file, self._decoded), self._name)
        return _mixed_down(channels, self._name)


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
        raise BadAudio(
            "unreadable", f"{name} is not readable audio ({cause}); convert it to WAV or FLAC"
        ) from None
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) in OUT_OF_SPACE:
            raise  # it is no fault of this utterance, which must not be dropped for it
        cause, kind = (error.strerror, AudioAway) if isinstance(error, OSError) else (str(error), BadAudio)
        raise kind("unreadable", f"cannot open {name} ({cause}); check the path") from None


def _open_sound(file: IO[bytes], name: str) -> soundfile.SoundFile:
    if not file.seek(0, os.SEEK_END):
        raise BadAudio("empty", f"{name} has no bytes")
    file.seek(0)
    # libsndfile closes the descriptor of a file that it cannot read, so it gets one of its own.
    return soundfile.SoundFile(os.dup(file.fileno()))


def _decode(file: IO[bytes], name: str, segment: Segment | None, check_length: bool) -> Audio:
    with _open_sound(file, name) as sound:
        rate, limit = sound.samplerate, MAX_SECONDS * sound.samplerate
        first, count, overshoot = _locate(segment or Segment(), sound)
        if first:
            sound.seek(first)
        channels = sound.read(min(count, limit + 1), dtype="float32", always_2d=True)  # (samples, channels)
        present = _share_present(sound, file, len(channels)) if check_length else 1.0
    if len(channels) > limit:
        raise BadAudio("too_long", f"{name} is longer than the limit of {MAX_SECONDS} s; cut it into parts")
    _check_whole(present, name)
    if segment and len(channels) < count - _MAX_OVERSHOOT_SECONDS * rate:
        raise BadAudio("truncated", f"{name} ends {len(channels) / rate:.2f} s into the segment")
    if segment and segment.channel is not None:
        channels = channels[:, segment.channel : segment.channel + 1]
    return Audio(_mixed_down(channels, name), rate, channels.shape[1], overshoot)


def _check_whole(present: float, name: str) -> None:
    if present < 0.98:
        raise BadAudio("truncated", f"{name} holds {present:.0%} of the audio that its header announces")


def _mixed_down(channels: np.ndarray, name: str) -> np.ndarray:
    if broken := int(channels.size - np.isfinite(channels).sum()):
        raise BadAudio(
            "not_finite", f"{broken} of the samples of {name} are NaN or infinite; export it again"
        )
    return np.ascontiguousarray(channels[:, 0]) if channels.shape[1] == 1 else channels.mean(axis=1)


def _locate(segment: Segment, sound: soundfile.SoundFile) -> tuple[int, int, float]:
    """Returns a segment's first sample, its number of samples, and its seconds past the recording's end."""
    rate, length = sound.samplerate, sound.frames / sound.samplerate
    if segment.channel is not None and segment.channel >= sound.channels:
        raise BadAudio(
            "bad_segment", f"asks for channel {segment.channel}, counting from 0, of {sound.channels}"
        )
    if segment.is_whole:
        return 0, sound.frames, 0.0
    end = length if segment.end is None else segment.end
    if not 0 <= segment.start < min(end, length) or end > length + _MAX_OVERSHOOT_SECONDS:
        raise BadAudio(
            "bad_segment", f"runs from {segment.start:g} to {end:g} s of a recording of {length:.3f} s"
        )
    first, last = round(segment.start * rate), round(end * rate)
    return first, min(last, sound.frames) - first, max(0, last - sound.frames) / rate


def _share_present(sound: soundfile.SoundFile, file: IO[bytes], decoded: int) -> float:
    """Returns the share of the audio announced by the file's header that is really there.

    libsndfile silently shortens a truncated WAV or SPHERE file, so their headers are checked directly.
    """
    if sizes := re.search(r"^data *: (\d+) \(should be (\d+)\)", sound.extra_info, re.MULTILINE):
        claimed, present = map(int, sizes.groups())
        return present / claimed if 0 < claimed < _UNKNOWN_LENGTH else 1.0
    head = os.pread(file.fileno(), 1 << 16 if sound.format == "MP3" else 1024, 0)
    if sound.format == "NIST" and (count := re.search(rb"sample_count -i (\d+)", head)):
        return decoded / max(1, int(count[1]))
    if sound.format == "MP3" and not re.search(rb"Xing|Info", head):
        return 1.0  # without that tag, the length is only an estimate
    if sound.format == "OGG" and re.search("(?i)ended unexpectedly|lacks an end-of-stream", sound.extra_info):
        raise BadAudio("truncated", "the Ogg stream breaks off before its end")
    return decoded / sound.frames if 0 < sound.frames < 1 << 62 else 1.0
