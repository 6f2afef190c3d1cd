"""`ballast align` and `ballast posteriors`."""

import kaldiio
import numpy as np
import pytest
import soundfile

from ballast.data.corpus.tables import read_transcripts, write_table
from ballast.errors import InputError
from support import ballast, hum, read_jsonl


@pytest.mark.torch
def test_wrong_labels_rank_first_and_hopeless_ones_are_named(recipe, trained):
    texts = read_transcripts(recipe.data / "train/text")
    wrong = {
        utt: " ".join("MID" if word == "LOW" else "LOW" for word in texts[utt].split())
        for utt in list(texts)[5:45:10]
    }
    write_table(recipe.data / "train/text", texts | wrong | {"train0-00": "LOW " * 99})
    ballast("align", trained.exp, recipe.data / "train", "--out", recipe.root / "aligned")
    first, *ranking = read_jsonl(recipe.root / "aligned/ranking.jsonl")
    assert (first["utt"], first["mismatch"]) == ("train0-00", None)
    assert first["problem"].startswith("needs 197 frames")
    assert {line["utt"]: line["heard"] for line in ranking[:4]} == {utt: texts[utt] for utt in wrong}


def test_the_ctm_counts_from_the_start_of_the_recording(trained, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.concatenate([np.zeros(8000 * 5), hum(["HIGH", "LOW"])]), 8000)
    (tmp_path / "wav.scp").write_text(f"talk {tmp_path}/a.wav\n")
    (tmp_path / "segments").write_text("u talk 5.0 -1\n")
    (tmp_path / "text").write_text("u HIGH LOW\n")
    ballast("align", trained.exp, tmp_path, "--out", tmp_path / "out")
    high, low = (line.split() for line in (tmp_path / "out/ctm").read_text().splitlines())
    assert [high[:2] + high[4:5], low[:2] + low[4:5]] == [["talk", "1", "HIGH"], ["talk", "1", "LOW"]]
    assert 5 <= float(high[2]) < 5.35 <= float(low[2]) < 5.8


@pytest.mark.torch
def test_posteriors_open_in_kaldiio(trained, tmp_path):
    ballast("posteriors", trained.exp, trained.data / "test", "--out", tmp_path / "out")
    tokens = (tmp_path / "out/tokens.txt").read_text().split()[::2]
    matrices = kaldiio.load_scp(str(tmp_path / "out/posteriors.scp"))
    for utt, text in read_transcripts(trained.data / "test/text").items():
        np.testing.assert_allclose(np.exp(matrices[utt]).sum(axis=1), 1, atol=1e-5)
        assert {tokens[label] for label in matrices[utt].argmax(axis=1) if label} == set(text.split())


@pytest.mark.parametrize("command", ["align", "posteriors", "audit", "export"])
def test_a_slip_in_out_does_not_replace_a_folder_of_another_kind(recipe, trained, command):
    inputs = [trained.exp] * (command != "audit") + [recipe.data / "test"] * (command != "export")
    with pytest.raises(InputError, match="is a lang folder"):
        ballast(command, *inputs, "--out", recipe.data / "lang")
    assert (recipe.data / "lang/tokens.txt").exists()
