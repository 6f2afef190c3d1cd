import json
import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from lhotse import Fbank

from ballast.config.schema import FeatureConfig, ModelConfig, TextConfig, TokenConfig
from ballast.data.batches.padding import pad_features
from ballast.data.corpus.tables import read_table, read_transcripts
from ballast.errors import InputError
from ballast.models.saved import SavedModel
from ballast.models.spec import BUILT_IN
from ballast.text.lang import Lang
from ballast.transcription import Transcriber
from support import ROOT, Recipe, ballast, build_model, decode, hum, refusal, run, sherpa_words

pytestmark = pytest.mark.torch


def save_model(folder, lang, name, **options):
    config = ModelConfig.model_validate({"class": name, "options": options, "subtract_utterance_mean": True})
    model = build_model(config, 16, len(lang.tokens)).eval()
    SavedModel(model.state_dict(), config, FeatureConfig(num_bins=16), lang).save(folder)
    return model


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_model_runs_on_any_batch_and_length(prepared, tmp_path, name):
    model = save_model(tmp_path / "model", Lang.load(prepared.data / "lang"), name, dim=16, layers=2)
    ballast("export", tmp_path / "model", "--out", tmp_path / "onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "onnx/model.onnx"))
    assert [len(output.shape) for output in session.get_outputs()] == [3, 1]
    for frames in ([1], [9, 700, 64, 33]):
        features, lengths = pad_features([np.random.default_rng(n).normal(size=(n, 16)) for n in frames])
        found, counts = session.run(None, {"features": features.numpy(), "lengths": lengths.numpy()})
        with torch.no_grad():
            logits, expected, _ = model(features, lengths)
        assert counts.tolist() == expected.tolist()
        for ours, theirs, count in zip(logits.log_softmax(-1), found, counts, strict=True):
            np.testing.assert_allclose(theirs[:count], ours[:count], atol=1e-4)


def test_the_folder_is_enough_to_transcribe_without_ballast(trained, tmp_path):
    ballast("export", trained.exp, "--out", tmp_path / "onnx")
    fbank = Fbank.from_dict(json.loads((tmp_path / "onnx/ballast.json").read_text())["features"])
    tokens = (tmp_path / "onnx/tokens.txt").read_text().split()[::2]
    session = onnxruntime.InferenceSession(str(tmp_path / "onnx/model.onnx"))
    for utt, path in read_table(trained.data / "test/wav.scp").items():
        features = fbank.extract(*soundfile.read(path, dtype="float32"))
        log_probs, _ = session.run(None, {"features": features[None], "lengths": np.array([len(features)])})
        labels = torch.from_numpy(log_probs[0].argmax(axis=1)).unique_consecutive()
        assert (
            " ".join(tokens[label] for label in labels if label)
            == read_transcripts(trained.data / "test/text")[utt]
        )


def test_a_model_whose_trace_fits_one_length_is_refused(prepared, tmp_path):
    save_model(tmp_path / "model", Lang.load(prepared.data / "lang"), "user_models:Looping")
    with pytest.raises(InputError, match="Looping cannot be exported with free batch and time axes"):
        ballast("export", tmp_path / "model", "--out", tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()


@pytest.mark.parametrize("kind", ["word", "char", "bpe"])
def test_sherpa_onnx_spells_the_greedy_words(trained, tmp_path, kind):
    saved = SavedModel.load(trained.exp)
    if kind != "word":  # its three outputs get other tokens, of which one is a space
        lang = Lang.train(TokenConfig(kind=kind, vocab_size=5), ["a b", "b a"], TextConfig())
        saved = replace(saved, lang=lang)
    saved.save(tmp_path / "model")
    ballast("export", tmp_path / "model", "--out", tmp_path / "onnx")
    soundfile.write(audio := tmp_path / "a.wav", hum(["LOW", "MID", "HIGH"] * 3), 8000)
    expected = Transcriber(tmp_path / "model")(audio).text
    assert len(expected.split()) >= 3
    assert sherpa_words(tmp_path / "onnx", [audio]) == [expected]


def test_sherpa_onnx_gives_the_greedy_words_of_an4(corpora, tmp_path):
    recipe = Recipe(tmp_path)
    run(ROOT / "local/an4.py", "prepare", corpora / "an4", recipe.data)
    settings = "features: {num_bins: 40, speeds: [1.0]}\ntokens: {kind: word}\n"
    settings += "train: {epochs: 5, batch_seconds: 15}\n"
    settings += "model: {class: gconv, options: {dim: 64, layers: 2, frontend_channels: 8}}\n"
    (tmp_path / "conf.yaml").write_text(settings + "optim: {name: muon, lr: 0.01}\n")
    recipe.run_stages_2_to_4()
    recipe.train()
    ballast("export", recipe.exp, "--out", tmp_path / "onnx")
    expected = list(read_transcripts(decode(recipe, recipe, "test") / "hyp").values())
    assert len(" ".join(expected).split()) > 300
    found = sherpa_words(tmp_path / "onnx", read_table(recipe.data / "test/wav.scp").values())
    # Its features differ in their last digits, which tips a close call of so brief a training.
    assert sum(one != other for one, other in zip(found, expected, strict=True)) <= 1


@pytest.mark.k2
def test_the_language_model_goes_along_with_its_weights(trained, tmp_path):
    recipe = trained.copy_to(tmp_path / "work")
    recipe.make_graph()
    audio, texts = (
        read_table(recipe.data / "test/wav.scp").values(),
        read_transcripts(recipe.data / "test/text"),
    )
    for penalty, expected in [(0, list(texts.values())), (1000, [""] * len(texts))]:
        decode(recipe, recipe, "dev", overrides=f"decode.word_penalties=[{penalty}]", graph=True)
        ballast("export", recipe.exp, "--out", tmp_path / "onnx")
        assert sherpa_words(tmp_path / "onnx", audio) == expected
    assert sherpa_words(tmp_path / "onnx", audio, "--greedy") == list(texts.values())


def test_int8_is_compared_on_dev_and_runs_in_sherpa_onnx(trained, tmp_path, capsys):
    recipe = trained.copy_to(tmp_path / "work")
    rate = (decode(recipe, recipe, "dev") / "wer").read_text().split()[1]
    ballast("export", recipe.exp, "--out", tmp_path / "onnx", "--int8")
    assert re.search(rf"On 9 utterances, .* WER from {rate} to {rate}", capsys.readouterr().out)
    audio, texts = (
        read_table(recipe.data / "test/wav.scp").values(),
        read_transcripts(recipe.data / "test/text"),
    )
    assert sherpa_words(tmp_path / "onnx", audio, "--int8") == list(texts.values())


@pytest.mark.parametrize("name", ["gconv", "conv", "blstm"])
def test_int8_takes_a_third_of_the_size(prepared, tmp_path, capsys, name):
    save_model(tmp_path / "model", Lang.load(prepared.data / "lang"), name, layers=2, frontend_channels=8)
    ballast("export", tmp_path / "model", "--out", tmp_path / "onnx", "--int8")
    small, whole = (path.stat().st_size for path in sorted((tmp_path / "onnx").glob("*.onnx")))
    assert small < 0.35 * whole
    assert f"{small / whole:.0%} of the size. On noise" in capsys.readouterr().out


def test_a_missing_class_is_placed_and_the_export_needs_none(prepared, tmp_path):
    save_model(tmp_path / "model", Lang.load(prepared.data / "lang"), "user_models:TwoHeads")
    ballast("export", tmp_path / "model", "--out", tmp_path / "onnx")
    soundfile.write(audio := tmp_path / "a.wav", hum(["LOW", "MID"], 16000), 16000)
    message = refusal("ballast", "transcribe", tmp_path / "model", audio, env={"BALLAST_MODEL_PATH": ""})
    assert "put user_models.py, with the class TwoHeads, in the current directory" in message
    assert sherpa_words(tmp_path / "onnx", [audio]) == [Transcriber(tmp_path / "model")(audio).text]
