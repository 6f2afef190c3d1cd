import json

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from lhotse import Fbank

from ballast.config.schema import FeatureConfig, ModelConfig
from ballast.data.batches.padding import pad_features
from ballast.data.corpus.tables import read_table, read_transcripts
from ballast.errors import InputError
from ballast.models.saved import SavedModel
from ballast.models.spec import BUILT_IN
from ballast.text.lang import Lang
from support import ballast, build_model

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
