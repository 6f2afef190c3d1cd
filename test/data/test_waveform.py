"""A model that takes samples, through every stage."""

import json

import numpy as np
import pytest
import soundfile
import torch

from ballast.config.schema import FeatureConfig
from ballast.data.corpus.tables import read_transcripts
from ballast.data.front_ends.waveform import Waveform
from ballast.errors import InputError
from ballast.models.layers import frame_mask
from ballast.transcription import Transcriber
from support import ballast, decode, hum

WAVEFORM = "features.kind=waveform model.class=user_models:Listener optim.lr=0.05 train.epochs=8"
FRONT_END = Waveform(FeatureConfig(kind="waveform", sample_rate=8000))


@pytest.mark.torch
def test_it_trains_with_noise_decodes_transcribes_long_audio_and_exports(recipe, capsys):
    (recipe.root / "noise").mkdir()
    soundfile.write(recipe.root / "noise/hiss.wav", hum([]), 8000)
    recipe.run_stages_2_to_4(WAVEFORM)
    assert "data/train: features for 48 utterances (0.01 h)" in capsys.readouterr().out
    recipe.train(f"{WAVEFORM} augment.noise_dir={recipe.root}/noise augment.noise_snr=[20, 30]")
    assert 7 <= recipe.events("dev")[0]["step"] <= 9  # batches of 6 s, as with filterbanks
    texts = read_transcripts(recipe.data / "test/text")
    assert read_transcripts(decode(recipe, recipe, "test") / "hyp") == texts

    said = ["LOW", "HIGH", "MID"] * 40  # 36 s
    soundfile.write(recipe.root / "long.wav", samples := hum(said, 16000), 16000)
    transcript = Transcriber(recipe.exp)(recipe.root / "long.wav")
    assert transcript.text.split() == said
    assert 0 < len(samples) / 16000 - transcript.words[-1].end < 0.4

    ballast("export", recipe.exp, "--out", recipe.root / "onnx")
    info = json.loads((recipe.root / "onnx/ballast.json").read_text())
    assert (info["subsampling"], info["features"]["sampling_rate"]) == (320, 8000)


def test_each_utterance_is_normalised_alone_and_padding_stays_zero():
    samples = 3 + torch.tensor([0.1, 5.0])[:, None, None] * torch.randn(2, 400, 1)
    mask = frame_mask(torch.tensor([400, 250]), 400)[:, :, None]
    whole, short = FRONT_END.normalise(samples, mask, torch.zeros(1), torch.ones(1))
    for real in (whole, short[:250]):
        assert (real.mean().item(), real.std(unbiased=False).item()) == pytest.approx((0, 1), abs=1e-3)
    assert not short[250:].any()


def test_noise_is_added_at_the_ratio_asked_for_and_silence_is_not_amplified():
    speech, noise = (FRONT_END(hum(words), 8000) for words in (["LOW", "MID"], []))
    added = FRONT_END.mix_noise(speech, noise, snr_db=10) - speech
    assert np.square(speech).mean() / np.square(added).mean() == pytest.approx(10, rel=1e-3)
    assert np.array_equal(FRONT_END.mix_noise(speech, 0 * noise, snr_db=10), speech)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "model.class=user_models:Listener",
            "takes waveform as its input, not filterbank; set features.kind=waveform",
        ),
        ("features.kind=waveform", "conv takes filterbank or matrices as its input, not waveform"),
        (
            "model.class=basecaller",
            "takes matrices as its input, not filterbank; give it data with a feats.scp",
        ),
        ("features.kind=matrices", "has audio; remove its wav.scp"),
        (f"{WAVEFORM} features.storage=compressed", "would ruin a waveform"),
        (
            "features.kind=mfcc",
            "it should be 'filterbank', 'matrices', 'nemo', 'raw_waveform', 'seamless' or 'waveform'",
        ),
    ],
)
def test_an_input_that_does_not_fit_is_named(recipe, overrides, message):
    with pytest.raises(InputError, match=message):
        recipe.run_stages_2_to_4(overrides)
