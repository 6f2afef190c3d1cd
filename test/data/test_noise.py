from contextlib import closing

import numpy as np
import pytest
import soundfile
import torch

from ballast.config.schema import AugmentConfig, FeatureConfig
from ballast.data.batches.loader import BatchRequest, Loader
from ballast.data.batches.noise import NoiseMixer
from ballast.data.batches.sampler import Position
from ballast.data.front_ends.filterbank import Filterbank
from ballast.errors import InputError
from ballast.train.inputs import Inputs
from support import hum

FEATURES = FeatureConfig(sample_rate=8000, num_bins=16)
SPEECH = Filterbank(FEATURES)(hum(["LOW", "HIGH"] * 2).astype(np.float32), 8000)


def mixer(folder, **settings):
    return NoiseMixer(AugmentConfig(noise_dir=str(folder), **settings), Filterbank(FEATURES))


@pytest.mark.parametrize("seconds", [0.3, 400])
def test_noise_is_added_at_the_ratio_and_to_the_share_asked_for(tmp_path, seconds):
    soundfile.write(tmp_path / "hiss.wav", np.random.default_rng(0).normal(0, 0.1, int(4000 * seconds)), 4000)
    mix = mixer(tmp_path, noise_share=0.25, noise_snr=(10, 10))
    noisy = [mixed for seed in range(80) if not np.array_equal(mixed := mix(SPEECH, [seed]), SPEECH)]
    assert 10 < len(noisy) < 30
    for mixed in noisy:
        assert np.exp(mixed).sum() / np.exp(SPEECH).sum() == pytest.approx(1.1, abs=1e-3)


def test_silence_is_not_amplified(tmp_path):
    soundfile.write(tmp_path / "nothing.wav", np.zeros(8000), 8000)
    assert np.array_equal(mixer(tmp_path, noise_share=1)(SPEECH, [0]), SPEECH)


def test_a_folder_without_audio_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"augment\.noise_dir"):
        mixer(tmp_path / "absent")


def test_no_view_shares_a_seed_between_noise_and_masks(prepared, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "hiss.wav", hum([]), 8000)
    config, draws, generator = prepared.config(), [], np.random.PCG64
    data = Inputs(config, prepared.paths()).train
    monkeypatch.setattr(
        np.random, "PCG64", lambda seed: draws.append(generator(seed).random_raw()) or generator(seed)
    )
    with closing(Loader(config, data, mixer(tmp_path), 3, torch.device("cpu"))) as loader:
        loader.load([BatchRequest(Position(), (0, 1))])
    assert len(set(draws)) == len(draws) == 2 * 3 * 2  # utterances, views, and noise or masks
