import numpy as np
import pytest

from ballast.data.corpus.tables import read_table, read_transcripts, write_table
from ballast.decode.confidence import calibrated, evidence_of, fit_calibration
from ballast.decode.plan import read_plan
from ballast.transcription import Transcriber
from support import ballast, decode


def test_an_overconfident_model_is_brought_to_the_truth():
    random = np.random.default_rng(0)
    truth = random.uniform(0.3, 0.99, 8000)
    peaks = np.log(truth) / 10
    evidence, is_right = evidence_of(peaks[:, None].tolist(), peaks.tolist()), random.random(8000) < truth
    found = calibrated(evidence[4000:], fit_calibration(evidence[:4000], is_right[:4000]))
    assert np.abs(found - truth[4000:]).mean() < 0.03
    assert fit_calibration(evidence, np.arange(8000) > 5) is None


def test_stage_8_calibrates_on_dev_for_the_other_sets_and_for_transcribing(trained, tmp_path):
    recipe = trained.copy_to(tmp_path / "work")
    for name in ("text", "wav.scp", "utt2spk"):  # a larger dev set, of which half is labelled wrongly
        table = read_table(recipe.data / "train" / name)
        write_table(
            recipe.data / "dev" / name, table | dict.fromkeys(list(table)[::2] * (name == "text"), "X")
        )
    recipe.make_features("dev")
    dev, test = decode(recipe, recipe, "dev"), recipe.exp / "decode_test_greedy"
    ballast("step", "decode-start", "--tuned-on", dev, recipe.exp / "final", recipe.data / "test", test)
    ballast("step", "decode-job", recipe.exp, recipe.data / "test", test)
    ballast("step", "decode-finish", recipe.data / "test", test)
    assert read_plan(test).calibration == read_plan(dev).calibration
    assert (test / "confidence.txt").read_text().splitlines()[-1].endswith("100.0")
    audio, labels = read_table(recipe.data / "dev/wav.scp"), read_transcripts(recipe.data / "dev/text")
    words = [
        (labels[u] != "X", w.confidence)
        for u, t in zip(audio, Transcriber(recipe.exp).batch(audio.values()), strict=True)
        for w in t.words
    ]
    right, confidence = np.mean(words, axis=0)
    assert 0.7 > confidence == pytest.approx(right, abs=0.02)
