"""Mixes noise from a folder into training utterances."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import soundfile

from ballast.config.files import user_path
from ballast.config.schema import AugmentConfig
from ballast.data.corpus.audio import PLAIN_SUFFIXES, list_files, read_audio
from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.utterances import Segment
from ballast.data.front_ends.base import FrontEnd
from ballast.data.retries import read_patiently
from ballast.errors import InputError
from ballast.storage.files import digest_of

_SHORTEST_SECONDS = 0.1
# Keeps these draws apart from SpecAugment's, which start from the same seed. A further view appends its own
# number to that seed, so this must be none that a view can have.
_NOISE_STREAM = int.from_bytes(b"hiss", "big")


class NoiseMixer:
    """Picks a stretch of noise and a signal-to-noise ratio for an utterance. The front end mixes them."""

    def __init__(self, config: AugmentConfig, front_end: FrontEnd) -> None:
        self._config, self._front_end = config, front_end
        folder = user_path(config.noise_dir or "")
        self._clips = []
        for path in (path for path in list_files(folder) if path.suffix.lower() in PLAIN_SUFFIXES):
            try:
                seconds = soundfile.info(path).duration
            except soundfile.LibsndfileError:
                raise InputError(f"the noise file {path} is not readable audio; remove it.") from None
            if seconds >= _SHORTEST_SECONDS:
                self._clips.append((path, seconds))
        if not self._clips:
            raise InputError(f"{folder} has no audio files; point augment.noise_dir at a folder of noise.")

    def identity(self) -> dict[str, object]:
        """Returns what must stay the same about the noise files for a run to resume."""
        return {"count": len(self._clips), "digest": digest_of((p.name, round(s, 1)) for p, s in self._clips)}

    def __call__(self, features: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        """Returns features (T, F) with noise mixed in, or unchanged, as `seed` decides."""
        chance, clip, place, level = np.random.Generator(np.random.PCG64([*seed, _NOISE_STREAM])).random(4)
        if chance >= self._config.noise_share:
            return features
        path, seconds = self._clips[int(clip * len(self._clips))]
        length = min(seconds, max(self._front_end.seconds(len(features)), _SHORTEST_SECONDS))
        start = place * (seconds - length)
        try:
            read = partial(read_audio, path, Segment(start, start + length))
            audio = read_patiently(read, path, "put it back, and run the same command to resume")
        except BadAudio:
            return features  # a damaged stretch of noise is no reason to end a run
        noise, (lowest, highest) = self._front_end(audio.samples, audio.rate), self._config.noise_snr
        if not len(noise):
            return features
        return self._front_end.mix_noise(features, noise, lowest + level * (highest - lowest))
