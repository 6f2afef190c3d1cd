"""Incidents, and `ballast replay`."""

import shutil
from pathlib import Path

import pytest

from ballast.train.state.incidents import Incident
from support import ballast, faulty, refusal, spoil_features

pytestmark = pytest.mark.torch


def replay(folder, capsys):
    capsys.readouterr()
    ballast("replay", folder)
    lines = capsys.readouterr().out.splitlines()
    return {heading: text.strip() for heading, _, text in (line.partition(":") for line in lines)}


@pytest.mark.parametrize("consistency", [0, 0.2])
def test_a_bad_utterance_is_named_from_the_incident_alone(recipe, tmp_path, capsys, consistency):
    spoil_features(recipe, every=48)
    recipe.train(f"train.epochs=1 criterion.consistency={consistency}")
    (skip,) = recipe.events("skip")
    shutil.move(skip["incident"], tmp_path / "incident")
    shutil.rmtree(recipe.root)
    report = replay(tmp_path / "incident", capsys)
    assert report["Utterances"].split() == skip["utts"]
    assert report["First bad module"] == "none: the model's input is not finite"
    assert report["fp32 cures it"].startswith("no")


@pytest.mark.parametrize(
    ("fault", "precision", "kind", "finding", "cure"),
    [
        ("activation", "fp32", "skip", "the output of network.weak_spot is not finite", "no"),
        ("gradient", "fp32", "skip", "the gradient from network.weak_spot is not finite", "no"),
        ("low precision", "bf16", "precision", "the output of network.weak_spot is not finite", "yes"),
    ],
)
def test_the_first_bad_module_is_named(recipe, capsys, fault, precision, kind, finding, cure):
    try:
        recipe.train(faulty(fault, first=1, last=12) + f" train.precision={precision} train.epochs=2")
    finally:
        report = replay(recipe.events(kind)[0]["incident"], capsys)
    assert report["First bad module"] == f"network.weak_spot: {finding}"
    assert report["Utterances"].startswith("none is to blame; the batch holds ")
    assert report["fp32 cures it"].startswith(cure)


def test_a_rollback_keeps_the_state_that_it_abandons(recipe, capsys):
    recipe.train(faulty("weights", first=30) + " train.epochs=5")
    folder = Path(recipe.events("rollback")[0]["incident"])
    incident = Incident.load(folder)
    assert len(incident.history["losses"]) == 29
    assert incident.layers["gradients"].keys() == incident.layers["weights"].keys() != set()
    assert incident.optimizer
    assert replay(folder, capsys)["First bad module"] == "network.output: network.output.bias is not finite"


def test_a_finite_divergence_is_replayed_with_its_update(recipe, capsys):
    recipe.train("optim.lr=1 optim.warmup_share=0")
    report = replay(recipe.events("rollback")[0]["incident"], capsys)
    assert "moves the weights by" in report["Update"]
    assert report["Utterances"].startswith("none fails")


@pytest.mark.parametrize("megabytes", [0, 0.001, 0.25])
def test_incidents_keep_to_their_cap(recipe, megabytes):
    spoil_features(recipe, every=6)
    recipe.train(f"guards.incident_mb={megabytes} model.class=user_models:Plain")
    sizes = [path.stat().st_size for path in recipe.exp.glob("incidents/*/*")]
    assert sum(sizes) <= megabytes * 1e6
    assert bool(sizes) == (megabytes == 0.25)


def test_a_folder_that_is_no_incident_is_refused(trained):
    assert "exp/ctc/incidents" in refusal("ballast", "replay", trained.data / "train/text")
