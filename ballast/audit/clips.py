"""Audio that a report holds inside itself."""

import base64
import io
from pathlib import Path

import numpy as np
import soundfile
import soxr

from ballast.data.corpus.audio import AudioStream
from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.utterances import Command, Segment

CLIP_SECONDS, _CLIP_RATE = 10, 16000


def player_for(source: Path | Command, segment: Segment | None, seconds: float = CLIP_SECONDS) -> str:
    """Returns the HTML that plays the first `seconds` of some audio, or '' if it cannot be read."""
    try:
        with AudioStream(source, segment) as stream:
            samples = stream.read(round(seconds * stream.rate))
    except BadAudio:
        return ""
    if not len(samples):
        return ""
    samples, clip = soxr.resample(samples, stream.rate, _CLIP_RATE), io.BytesIO()
    soundfile.write(
        clip, samples / np.abs(samples).max(initial=1), _CLIP_RATE, format="WAV", subtype="PCM_16"
    )
    return (
        f'<audio controls src="data:audio/wav;base64,{base64.b64encode(clip.getvalue()).decode()}"></audio>'
    )
