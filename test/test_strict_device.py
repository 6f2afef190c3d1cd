"""Training, healing, averaging, decoding and aligning, on a device that is not the host."""

import pytest
import torch

from ballast.data.corpus.tables import read_table, read_transcripts
from ballast.errors import InputError
from ballast.models.spec import BUILT_IN
from ballast.system import devices
from ballast.train.environment import check_environment
from ballast.transcription import Transcriber
from support import ballast, decode, faulty, run, spoil_features

pytestmark = pytest.mark.strict
SMALL = {
    "conformer": "dim: 16, layers: 1, kernel_size: 5",
    "gconv": "dim: 16, layers: 1",
    "blstm": "dim: 8, layers: 1",
    "rnn": "dim: 8, layers: 1",
}


def test_a_planted_mix_up_stops_training_and_stage_0(recipe):
    planted = "model.class=user_models:MaskOnHost"
    with pytest.raises(RuntimeError, match="same device"):
        recipe.warm_start(planted)
    with pytest.raises(
        InputError, match=r"a step of user_models:MaskOnHost fails on strict:0 \(Expected all"
    ):
        list(check_environment(recipe.config(planted)))
    with pytest.raises(TypeError, match="numpy"):
        torch.ones(1, device=devices.pick_device()).numpy()


@pytest.mark.parametrize("name", BUILT_IN)
def test_stage_0_takes_a_step_of_each_model(prepared, name):
    options = SMALL.get(name, "")
    settings = f"model.class={name} model.options={{{options}}} criterion.consistency=0.2 optim.name=muon"
    assert (
        list(check_environment(prepared.config(settings)))[-1]
        == f"Model: {name} took a step in fp32 on strict"
    )


def test_a_trained_model_decodes_transcribes_and_aligns(recipe, trained, capsys):
    assert "on strict" in trained.events("phase")[-1]["message"]
    texts = read_transcripts(recipe.data / "dev/text")
    recipe.make_graph()
    for graph in (False, True):
        assert read_transcripts(decode(recipe, trained, "dev", graph=graph) / "hyp") == texts
    utt, path = next(iter(read_table(recipe.data / "dev/wav.scp").items()))
    words = Transcriber(trained.exp, graph=recipe.data / "graph")(path).words
    assert [word.text for word in words] == texts[utt].split()
    capsys.readouterr()
    ballast("align", trained.exp, recipe.data / "dev", "--out", recipe.root / "aligned")
    ctm = next((recipe.root / "aligned").glob("*ctm")).read_text().splitlines()
    assert len(ctm) == sum(len(text.split()) for text in texts.values())


def test_bad_utterances_are_left_out_and_their_incident_replays(recipe, capsys):
    spoilt = spoil_features(recipe, every=16)
    recipe.train("augment.freq_warp=0.03 train.fit_batch=true")
    assert {utt for event in recipe.events("quarantine") for utt in event["utts"]} == spoilt
    capsys.readouterr()
    ballast("replay", min((recipe.exp / "incidents").iterdir()))
    assert recipe.events("skip")[0]["utts"][0] in capsys.readouterr().out


def test_a_damaged_model_is_rolled_back(recipe):
    recipe.train(f"{faulty('weights', 40)} train.epochs=8")
    assert recipe.events("rollback") and recipe.events("final")


@pytest.mark.parametrize("method", ["orthogonal", "ddp"])
def test_two_workers_average(recipe, method):
    settings = f"parallel.method={method} optim.name=muon train.epochs=8"
    recipe.warm_start(settings)
    run(*recipe.train_command(settings))
    assert "2 workers" in recipe.events("phase")[-1]["message"]
    assert "on strict" in recipe.events("phase")[-1]["message"]
    first, *_, last = recipe.events("dev")
    assert last["loss"] < first["loss"] / 2
