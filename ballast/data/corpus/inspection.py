"""Reads an utterance's samples or features once, measures them, and says what is wrong with them."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from ballast.data.corpus.audio import LOUDEST_PEAK, MIN_SECONDS, Audio, read_audio
from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.findings import Action, Finding
from ballast.data.corpus.matrices import ROWS_PER_SECOND, read_matrix
from ballast.data.corpus.utterances import Command, Utterance, fits_wav_scp
from ballast.errors import InputError
from ballast.storage.files import LineReader, read_lines, write_lines

MEASUREMENTS_FILE = "measurements.jsonl"
_SILENT_DB = -85  # about one step of 16-bit audio
_QUIET_DB = -55
_CLIPPED_SHARE = 0.01
_DURATION_TOLERANCE_SECONDS = 0.1  # MP3 encoders pad by about 0.05 s


@dataclass
class Measurement:
    """The duration, level and digest of one utterance, and the problems found in it."""

    utt: str
    seconds: float = 0.0  # as decoded; as stated, or 0, if that failed
    level: float | None = None  # RMS in dB below full scale
    digest: str | None = None  # of the samples, to find the same audio in two sets
    bins: int | None = None  # the dimension of features that another tool made
    findings: list[Finding] = field(default_factory=list)

    @property
    def failure(self) -> Finding | None:
        """The first finding that drops the utterance, or None if it is usable."""
        return next((finding for finding in self.findings if finding.action == "dropped"), None)

    def note(self, reason: str, action: Action, detail: str) -> None:
        """Adds a finding about this utterance."""
        self.findings.append(Finding(self.utt, reason, action, detail))


def inspect(utterance: Utterance, sample_rate: int) -> tuple[Measurement, Audio | None]:
    """Reads, measures and checks an utterance, and returns the measurement and the audio.

    The audio is None if it is unusable, or if the utterance has only features.
    """
    measurement = Measurement(utterance.id, max(0.0, utterance.stated_seconds or 0.0))
    try:
        if utterance.features:
            _inspect_features(utterance.features, measurement)
        else:
            audio = read_audio(listable_audio(utterance), utterance.segment)
            _inspect_signal(audio, measurement)
            _note_repairs(utterance, audio, sample_rate, measurement)
            return measurement, audio
    except BadAudio as error:
        measurement.note(error.reason, "dropped", str(error))
    return measurement, None


def listable_audio(utterance: Utterance) -> Path | Command:
    """Returns the utterance's entry of wav.scp. Raises `BadAudio` if it can have none."""
    if utterance.audio is None:
        raise BadAudio("no_audio", "it has a transcript, but no audio is listed for it")
    if not fits_wav_scp(utterance.audio):
        raise BadAudio("bad_path", f"{str(utterance.audio)!r} cannot stand in wav.scp; rename the file")
    return utterance.audio


def in_reading_order(utterances: Iterable[Utterance]) -> list[Utterance]:
    """Sorts utterances so that a recording's segments are adjacent and its wav.scp command runs once."""
    return sorted(utterances, key=lambda item: (str(item.audio) if item.segment else "", item.id))


def drop_odd_dimensions(measurements: Mapping[str, Measurement]) -> int | None:
    """Marks as dropped the utterances whose features lack the commonest dimension, and returns that one.

    This applies to features that another tool made. For audio, it returns None.
    """
    counts = Counter(sorted(item.bins for item in measurements.values() if item.bins))
    usual = counts.most_common(1)[0][0] if counts else None
    for item in measurements.values():
        if item.bins not in (None, usual):
            item.note("wrong_dimension", "dropped", f"has {item.bins} bins where most have {usual}")
    return usual


def write_measurements(path: Path, measurements: Iterable[Measurement]) -> None:
    write_lines(path, (json.dumps(asdict(item), ensure_ascii=False) for item in measurements))


def read_measurements(path: Path, lines: LineReader = read_lines) -> dict[str, Measurement]:
    """Reads a measurements.jsonl, by utterance id. A missing file has no measurements."""
    records = (json.loads(line) for _, line in lines(path)) if path.exists() else ()
    return {r["utt"]: Measurement(**r | {"findings": [Finding(**f) for f in r["findings"]]}) for r in records}


def _inspect_signal(audio: Audio, measurement: Measurement) -> None:
    samples = audio.samples
    measurement.seconds = audio.seconds
    if not len(samples):
        raise BadAudio("empty", "the audio has no samples")
    if audio.seconds < MIN_SECONDS:
        raise BadAudio("too_short", f"lasts {1000 * audio.seconds:.0f} ms, less than one window of 25 ms")
    lowest, highest = float(samples.min()), float(samples.max())
    if (peak := max(highest, -lowest)) > LOUDEST_PEAK:
        raise BadAudio(
            "too_loud", f"peaks at {peak:.5g} times full scale; scale the samples to lie within ±1"
        )
    spread = float(samples.std()) if lowest < highest else 0.0  # a constant offset is no sound
    if spread == 0:
        raise BadAudio("silent", f"all {len(samples)} samples are {highest or 0:g}")
    measurement.level = level = round(20 * math.log10(spread), 1)
    measurement.digest = hashlib.sha1(samples.data, usedforsecurity=False).hexdigest()[:20]
    if level < _SILENT_DB:
        raise BadAudio("silent", f"its level is {-level:.0f} dB below full scale")
    if level < _QUIET_DB:
        measurement.note(
            "too_quiet", "kept", f"its level is {-level:.0f} dB below full scale; speech is usually 20 to 40"
        )
    # Clipping leaves many samples at one extreme value, even if the audio was turned down afterwards.
    clipped = np.count_nonzero((samples >= min(highest, 0.999)) | (samples <= max(lowest, -0.999))) - 2
    if peak > 0.1 and clipped > _CLIPPED_SHARE * len(samples):
        measurement.note("clipped", "kept", f"{clipped / len(samples):.1%} of its samples are at the limit")


def _note_repairs(utterance: Utterance, audio: Audio, sample_rate: int, measurement: Measurement) -> None:
    changes = []
    if audio.rate != sample_rate:
        changes.append(f"{audio.rate} Hz to {sample_rate} Hz")
    if audio.mixed_channels > 1:
        changes.append(f"{audio.mixed_channels} channels to 1")
    if changes:
        measurement.note("converted", "fixed", f"converted on reading: {', '.join(changes)}")
    if audio.sole_channel is not None:
        detail = f"its channels are in opposite phase, so channel {audio.sole_channel} (from 0) is used alone"
        measurement.note("channels_cancel", "fixed", detail)
    if audio.overshoot:
        measurement.note(
            "segment_clamped", "fixed", f"ended {1000 * audio.overshoot:.0f} ms past its recording"
        )
    stated = utterance.stated_seconds
    if stated is not None and abs(stated - audio.seconds) > _DURATION_TOLERANCE_SECONDS:
        measurement.note(
            "wrong_duration", "fixed", f"listed as {stated:g} s, but lasts {audio.seconds:.3f} s"
        )


def _inspect_features(location: str, measurement: Measurement) -> None:
    try:
        matrix = read_matrix(location)
    except (OSError, InputError) as error:
        raise BadAudio(
            "unreadable", f"cannot read {location} ({getattr(error, 'strerror', 'no sound matrix')})"
        ) from None
    if matrix.ndim != 2 or not matrix.size:
        raise BadAudio("empty", f"its features have the shape {matrix.shape}")
    measurement.seconds = len(matrix) / ROWS_PER_SECOND
    if broken := int(matrix.size - np.isfinite(matrix).sum()):
        raise BadAudio("not_finite", f"{broken} of its feature values are NaN or infinite")
    if len(matrix) > 1 and (matrix == matrix[0]).all():
        raise BadAudio("silent", f"all {len(matrix)} frames are the same")
    measurement.bins = matrix.shape[1]
    measurement.digest = hashlib.sha1(matrix.tobytes(), usedforsecurity=False).hexdigest()[:20]
