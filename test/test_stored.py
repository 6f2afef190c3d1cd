"""What a released version stored must open in every later one. Never edit the files in stored/."""

import json
import shutil

import pytest

from ballast.data.corpus.tables import read_transcripts
from ballast.decode.plan import read_plan
from ballast.decode.results import dev_plan, read_scores
from ballast.errors import InputError
from ballast.storage.tensors import load_tensors
from ballast.text.lang import Lang
from ballast.train.state.checkpoints import Checkpoint, checkpoint_folders
from ballast.train.state.incidents import Incident
from ballast.train.state.version1 import name_optimizer_state
from ballast.transcription import Transcriber
from regression import Regression
from support import ROOT, Recipe, ballast, build_model, same_tensors
from user_models import Faulty

pytestmark = pytest.mark.torch


STOPPED = (
    "model.class=user_models:Faulty model.options={fault: weights, first: 70} train.freeze=[norm.bias] "
    "criterion.consistency=0.1 train.epochs=30 parallel.warm_share=0.5"
)


each_version = pytest.mark.parametrize("stored", ["v1", "v2", "v3", "v6"], indirect=True)


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    """exp/ctc is a finished run. exp/stopped, set as above, has ended its warm start after a rollback.

    A later version's folder holds only the formats that have changed, and is laid over that of version 1.
    """
    for version in ("v1", getattr(request, "param", "v1")):
        shutil.copytree(ROOT / "test/stored" / version, tmp_path, dirs_exist_ok=True)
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


@pytest.mark.parametrize("stored", [pytest.param("v1", marks=pytest.mark.k2), "v4"], indirect=True)
def test_a_stored_graph_decodes(stored):
    folders = [stored.data / "train_clean", stored.exp / "decode_train_graph"]
    ballast("step", "decode-start", "--graph", stored.data / "graph", stored.exp / "final", *folders)
    ballast("step", "decode-job", stored.exp / "final", *folders)
    ballast("step", "decode-finish", *folders)
    assert read_transcripts(folders[1] / "hyp") == read_transcripts(folders[0] / "text")
    assert (folders[1] / "tuning.txt").exists()


@pytest.mark.parametrize("stored", ["v4"], indirect=True)
def test_stored_phones_and_a_stored_prior_weight_open(stored):
    lang = Lang.load(stored.data / "lang_phones")
    assert [lang.tokens[label] for label in lang.encode("LOW")] == ["L", "OW_E"]
    assert read_plan(stored.exp / "decode_train_flashlight").prior_weight == 0.4


def test_a_graph_from_before_hotwords_asks_for_stage_7(stored):
    with pytest.raises(InputError, match="from a release without hotwords; run stage 7"):
        Transcriber(stored.exp, graph=stored.data / "graph", hotwords=["LOW"])


@each_version
def test_a_half_done_run_keeps_its_state_and_rolls_back_to_a_stored_restore_point(stored, monkeypatch):
    (folder,) = checkpoint_folders(stored.paths("stopped").exp)
    state = Checkpoint.open(folder).state
    assert (state.progress.step, state.progress.rollbacks, state.snapshots.steps) == (110, 1, [110])
    assert state.supervisor.age == 90
    assert [(point.step, point.age) for point in state.supervisor.restore_points] == [(0, 0), (50, 50)]
    assert state.supervisor.rate.lowest == state.supervisor.rate.ceiling == pytest.approx(0.01, rel=0.01)
    assert [reshuffle.salt for reshuffle in state.progress.reshuffles] == [1]

    monkeypatch.setattr(Faulty, "_is_due", lambda model: model.training and model.passes == 3)
    stored.train(STOPPED, "stopped")
    stored_one, new_one = stored.events("rollback", "stopped")
    assert new_one["to_step"] <= stored_one["to_step"] == 50
    assert stored.events("summary", "stopped")[0]["counts"]["rollback"] == 2
    assert stored.metrics("stopped")[-1]["epoch"] == 30


def test_optimizer_state_that_was_stored_by_index_finds_its_weights(stored):
    (folder,) = checkpoint_folders(stored.paths("stopped").exp)
    old, model = (
        load_tensors(folder / "optimizer-0.safetensors"),
        build_model(stored.config(STOPPED).model, 8, 30),
    )
    model.freeze(["norm.bias"])
    names = ["hidden.weight", "output.weight", "hidden.bias", "norm.weight", "output.bias"]
    expected = {
        f"network.{name}.{key}": old[f"{index}.{key}"]
        for index, name in enumerate(names)
        for key in ("step", "exp_avg", "exp_avg_sq")
    }
    assert same_tensors(name_optimizer_state(old, model), expected)
    assert all(expected[f"network.{n}.exp_avg"].shape == model.network.get_parameter(n).shape for n in names)


@each_version
def test_a_stored_incident_keeps_both_its_views(stored, capsys):
    (folder,) = (stored.paths("stopped").exp / "incidents").glob("*rollback*")
    incident = Incident.load(folder)
    assert len(incident.batches[0].views) == 2
    assert 0 < incident.rates[0] < 0.02
    ballast("replay", folder)
    assert "network.output.bias is not finite" in capsys.readouterr().out


@each_version
def test_stored_results_are_read_with_their_chosen_weights(stored):
    for method in ("greedy", "graph"):
        folder = stored.exp / f"decode_dev_{method}"
        assert read_plan(folder).decoder == method
        assert str(read_scores(folder).total) == (folder / "wer").read_text().strip()
    assert dev_plan(stored.exp / "final", "graph").chosen == (0.2, 1)


def test_a_decode_folder_of_reads_is_known_by_its_flag(stored):
    path = stored.exp / "decode_dev_greedy/ballast.json"
    path.write_text(path.read_text().replace('"reads": false', '"reads": true'))
    assert read_plan(path.parent).decoder == "basecall"


def test_a_stored_state_of_guard_loads_whole(stored):
    state, regression = json.loads((stored.root / "guard.json").read_text()), Regression()
    regression.guard.load_state_dict(state)
    assert regression.guard.quarantined == ["0"]
    now = json.loads(json.dumps(regression.guard.state_dict()))
    unused = {"version", "snapshots", "milestones", "next_milestone"}

    def known_part(new, old):
        return (
            {key: known_part(new[key], old[key]) for key in old.keys() - unused}
            if isinstance(old, dict)
            else new
        )

    assert known_part(now, state) == known_part(state, state)
    assert regression.step().applied


def test_a_stored_lang_keeps_its_normalisation_even_through_stage_3(stored):
    def normalised():
        return Lang.load(stored.data / "lang").normalise("it\u2019s")

    assert normalised() == "it\u2019s"
    command = ["step", "lang", *stored.options(), stored.data / "train_clean", stored.data / "lang"]
    ballast(*command)
    assert normalised() == "it\u2019s"
    shutil.rmtree(stored.data / "lang")
    ballast(*command)
    assert normalised() == "it's"


@pytest.mark.parametrize("stored", ["v5"], indirect=True)
def test_stored_rules_and_a_stored_calibration_open(stored):
    assert Lang.load(stored.data / "lang_turkish").normalise("ILIK\u2019ta") == "\u0131l\u0131k'ta"
    assert len(read_plan(stored.exp / "decode_dev_calibrated").calibration) == 8
