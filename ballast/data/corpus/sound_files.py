"""Opens an audio file with the library that can decode it to its real end."""

import os
import re
from typing import IO

import numpy as np
import soundfile

from ballast.data.corpus.bad_audio import NO_DECODER, BadAudio
from ballast.data.corpus.media import MediaFile
from ballast.system.extras import MissingExtra

_UNKNOWN_LENGTH = 0x7FFF0000  # programs that stream a WAV file claim about this many bytes, or more
_UNKNOWN_FRAMES = 1 << 62
_MORE_MP3 = re.compile(rb"(TAG.{125})?(ID3|\xff[\xe0-\xff])", re.DOTALL)
_PADDING_SECONDS = 0.1
_surveys: dict[tuple[int, ...], tuple[int, bool]] = {}  # as each segment of a recording opens it anew


class PlainFile:
    """A file that libsndfile decodes. `frames` is its length."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.sound = file, _open(file)
        self.rate, self.channels, self.frames = self.sound.samplerate, self.sound.channels, self.sound.frames

    def close(self) -> None:
        self.sound.close()

    def seek(self, frame: int) -> None:
        self.sound.seek(frame)

    def read(self, count: int) -> np.ndarray:
        """Returns the next `count` frames (count, channels), or fewer at the end."""
        return self.sound.read(count, dtype="float32", always_2d=True)

    def share_present(self, decoded: int) -> float:
        """Returns the share of the audio announced by the file's header that is really there.

        libsndfile silently shortens a truncated WAV or SPHERE file, so their headers are checked directly.
        """
        kind, log = self.sound.format, self.sound.extra_info
        if sizes := re.search(r"^data *: (\d+) \(should be (\d+)\)", log, re.MULTILINE):
            claimed, present = map(int, sizes.groups())
            return present / claimed if 0 < claimed < _UNKNOWN_LENGTH else 1.0
        head = os.pread(self._file.fileno(), 1 << 16 if kind == "MP3" else 1024, 0)
        if kind == "NIST" and (count := re.search(rb"sample_count -i (\d+)", head)):
            return decoded / max(1, int(count[1]))
        if kind == "MP3" and not re.search(rb"Xing|Info", head):
            return 1.0  # without that tag, the length is only an estimate
        if kind == "OGG" and re.search("(?i)ended unexpectedly|lacks an end-of-stream", log):
            raise BadAudio("truncated", "the Ogg stream breaks off before its end")
        return decoded / self.sound.frames if 0 < self.sound.frames < _UNKNOWN_FRAMES else 1.0


Sound = PlainFile | MediaFile


def open_sound(file: IO[bytes], name: str) -> Sound:
    """Opens an unbuffered file with libsndfile if that reads all of it, and otherwise with FFmpeg."""
    if not (size := file.seek(0, os.SEEK_END)):
        raise BadAudio("empty", f"{name} has no bytes")
    try:
        plain = PlainFile(file)
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        return _open_media(file, name, f"is not readable audio for libsndfile ({cause})")
    kind = plain.sound.format
    if kind in ("MP3", "OGG"):
        plain.close()
        frames, stops_early = _survey(file)
        if stops_early:
            return _open_media(file, name, "goes on past the length that its header gives")
        plain = PlainFile(file)
        plain.frames = frames
    elif plain.frames >= _UNKNOWN_FRAMES or (not plain.frames and size > 4096):
        plain.close()
        return _open_media(file, name, "does not state its length")
    return plain


def _open(file: IO[bytes]) -> soundfile.SoundFile:
    file.seek(0)
    # libsndfile closes the descriptor of a file that it cannot read, so it gets one of its own.
    return soundfile.SoundFile(os.dup(file.fileno()))


def _open_media(file: IO[bytes], name: str, why: str) -> MediaFile:
    try:
        return MediaFile(file, name, why)
    except MissingExtra as error:
        raise BadAudio(NO_DECODER, str(error)) from None


def _survey(file: IO[bytes]) -> tuple[int, bool]:
    """Returns how many frames libsndfile gives of an MP3 or Ogg file, and whether more audio follows them.

    It stops at the end of the first of several joined files, and at its guess of an untagged MP3's length.
    """
    status = os.fstat(file.fileno())
    key = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    if (survey := _surveys.get(key)) is None:
        with _open(file) as sound:
            is_mp3, frames = sound.format == "MP3", 0
            if not is_mp3 and 0 < sound.frames < _UNKNOWN_FRAMES:  # a seek would miscount an MP3's frames
                frames = sound.seek(sound.frames - 1)
            while count := len(sound.read(1 << 18, dtype="int16")):
                frames += count
            used, seconds = file.tell(), frames / sound.samplerate
        rest = os.pread(file.fileno(), 1 << 16, used)
        is_audio = bool(_MORE_MP3.match(rest)) if is_mp3 else b"OggS" in rest
        if len(_surveys) > 10_000:
            _surveys.clear()
        stops_early = is_audio and (status.st_size - used) * seconds > _PADDING_SECONDS * used
        survey = _surveys[key] = frames, stops_early
    return survey
