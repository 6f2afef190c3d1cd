"""What a released version stored must open in every later one. Never edit the files in stored/."""

import shutil

import pytest

from ballast.data.corpus.tables import read_transcripts
from support import ROOT, Recipe, ballast


@pytest.fixture(params=sorted(path.name for path in (ROOT / "test/stored").iterdir()))
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "test/stored" / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)  # its feats.scp has relative paths
    return Recipe(tmp_path)


def test_a_stored_model_decodes_stored_features(stored):
    folders = [stored.data / "train_clean", stored.exp / "decode_train_greedy"]
    ballast("step", "decode-start", stored.exp / "final", *folders)
    ballast("step", "decode-job", stored.exp / "final", *folders)
    ballast("step", "decode-finish", *folders)
    assert read_transcripts(folders[1] / "hyp") == read_transcripts(folders[0] / "text")


def test_a_stored_checkpoint_trains_on(stored):
    stored.train("train.epochs=41")
    (check,) = stored.events("dev")
    assert (check["epoch"], check["error"]) == (41, 0)


def test_a_stored_model_is_fine_tuned(stored):
    stored.train("train.epochs=1", "tuned", init=stored.exp / "final")
    assert stored.events("init", "tuned")[0]["reproduced"]


def test_a_stored_incident_is_replayed(stored, capsys):
    (incident,) = (stored.exp / "incidents").iterdir()
    ballast("replay", incident)
    assert "the model's input is not finite" in capsys.readouterr().out


@pytest.mark.k2
def test_a_stored_graph_decodes(stored):
    folders = [stored.data / "train_clean", stored.exp / "decode_train_graph"]
    ballast("step", "decode-start", "--graph", stored.data / "graph", stored.exp / "final", *folders)
    ballast("step", "decode-job", stored.exp / "final", *folders)
    ballast("step", "decode-finish", *folders)
    assert read_transcripts(folders[1] / "hyp") == read_transcripts(folders[0] / "text")
    assert (folders[1] / "tuning.txt").exists()
