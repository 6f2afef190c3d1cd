"""Mixes noise from a folder into training utterances."""

from collections.abc import Sequence

import numpy as np
import soundfile

from ballast.config.files import user_path
from ballast.config.schema import AugmentConfig, FeatureConfig
from ballast.data.corpus.audio import AUDIO_SUFFIXES, FRAMES_PER_SECOND, BadAudio, list_files, read_audio
from ballast.data.corpus.utterances import Segment
from ballast.data.features.feature_set import filterbank_for
from ballast.errors import InputError
from ballast.storage.files import digest_of

_SHORTEST_SECONDS = 0.1
_SILENT_POWER = 1e-6  # digital silence has 1.2e-7 in every bin, which is the filterbank's floor
_NOISE_STREAM = 1  # keeps these draws apart from SpecAugment's, which start from the same seed


class NoiseMixer:
    """Adds filterbank energies. The powers of unrelated signals add, so stored features can be mixed too."""

    def __init__(self, config: AugmentConfig, features: FeatureConfig) -> None:
        self._config, self._features = config, features
        folder = user_path(config.noise_dir or "")
        self._clips = []
        for path in (path for path in list_files(folder) if path.suffix.lower() in AUDIO_SUFFIXES):
            try:
                seconds = soundfile.info(path).duration
            except soundfile.LibsndfileError:
                raise InputError(f"the noise file {path} is not readable audio; remove it.") from None
            if seconds >= _SHORTEST_SECONDS:
                self._clips.append((path, seconds))
        if not self._clips:
            raise InputError(f"{folder} has no audio files; point augment.noise_dir at a folder of noise.")

    def identity(self) -> dict[str, object]:
        return {"count": len(self._clips), "digest": digest_of((p.name, round(s, 1)) for p, s in self._clips)}

    def __call__(self, features: np.ndarray, seed: Sequence[int]) -> np.ndarray:
        """features: (T, F) log energies."""
        chance, clip, place, level = np.random.Generator(np.random.PCG64([*seed, _NOISE_STREAM])).random(4)
        if chance >= self._config.noise_share:
            return features
        path, seconds = self._clips[int(clip * len(self._clips))]
        length = min(seconds, max(len(features) / FRAMES_PER_SECOND, _SHORTEST_SECONDS))
        start = place * (seconds - length)
        try:
            audio = read_audio(path, Segment(start, start + length))
        except BadAudio:
            return features  # a damaged stretch of noise is no reason to end a run
        noise = np.exp(filterbank_for(self._features)(audio.samples, audio.rate), dtype=np.float64)
        if not noise.size or not _SILENT_POWER < noise.mean() < np.inf:
            return features
        noise = noise[np.arange(len(features)) % len(noise)]  # a short clip repeats
        lowest, highest = self._config.noise_snr
        speech = np.exp(features, dtype=np.float64)
        gain = speech.mean() / noise.mean() / 10 ** ((lowest + level * (highest - lowest)) / 10)
        return np.log(speech + gain * noise).astype(np.float32)
