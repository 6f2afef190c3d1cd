"""Faults in the data and in a user's model, and what the trainer makes of them."""

import math
import shutil
import threading
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from ballast.data.batches.loader import Loader
from ballast.data.corpus.tables import read_transcripts, write_table
from ballast.errors import GaveUp
from ballast.guards.run.detectors import StepStats
from ballast.models.saved import SavedModel
from ballast.storage.tensors import load_tensors
from ballast.train.recovery.disk_store import DiskStore
from ballast.train.state.run_state import RunState
from support import faulty, run, same_tensors, spoil_features

LONG = "model.class=user_models:Plain train.epochs=30 parallel.warm_share=1"


def assert_recovered(recipe):
    assert recipe.events("dev")[-1]["error"] < 10
    assert all(tensor.isfinite().all() for tensor in recipe.final_weights().values())
    assert all(math.isfinite(line["loss"]) for line in recipe.metrics() if line["loss"] is not None)
    assert not recipe.events("quarantine")


@pytest.mark.parametrize(
    ("fault", "passes", "response", "module"),
    [
        ("activation", 2, "skip", "network.weak_spot"),
        ("activation", 150, "rollback", "network.weak_spot"),
        ("huge activation", 2, "skip", "network.weak_spot"),
        ("huge logits", 150, "rollback", "network"),
        pytest.param("gradient", 2, "skip", "network.weak_spot", marks=pytest.mark.torch),
        ("huge gradient", 5, "summary", None),
        pytest.param("weights", 1, "rollback", "network.output", marks=pytest.mark.torch),
        ("huge weights", 1, "rollback", "network.hidden"),
        ("random weights", 1, "rollback", "network.output"),
        ("blank", 1, "rollback", "network.output"),
    ],
)
def test_it_recovers_from_a_fault_in_the_model_and_names_the_module(recipe, fault, passes, response, module):
    recipe.train(faulty(fault, first=130, last=129 + passes))
    assert recipe.events(response)[0].get("module") == module
    assert bool(recipe.events("rollback")) == (response == "rollback")
    assert recipe.metrics()[-1]["epoch"] == 30
    assert_recovered(recipe)


@pytest.mark.torch
def test_a_fault_ruins_a_run_without_guards(recipe):
    with pytest.raises(GaveUp, match=r"set guards.enabled=true"):
        recipe.train(faulty("activation", first=3) + " guards.enabled=false")
    assert not recipe.events("skip")
    assert not (recipe.exp / "final").exists()


@pytest.mark.torch
def test_an_infinite_activation_leaves_batch_norms_buffers_as_they_were(recipe):
    recipe.train(
        faulty("activation", first=3) + " train.checkpoint_every=1 train.keep_checkpoints=99 train.epochs=1"
    )
    assert [event["step"] for event in recipe.events("skip")] == [3]
    first, second, third = (
        load_tensors(recipe.exp / f"checkpoints/step-{step:09}/model.safetensors") for step in (1, 2, 3)
    )
    assert same_tensors(second, third)
    assert not same_tensors(first, second)


@pytest.mark.torch
def test_a_bad_utterance_in_most_batches_costs_no_step(recipe):
    spoilt = spoil_features(recipe, every=6)
    recipe.train("train.epochs=12")
    (summary,) = recipe.events("summary")
    assert (
        set(summary["utts"]) == spoilt == {u for event in recipe.events("quarantine") for u in event["utts"]}
    )
    assert not {"skip", "rollback"} & summary["counts"].keys()
    assert "utterances quarantined: 8" in summary["message"]
    assert recipe.events("dev")[-1]["error"] < 10


def test_utterances_in_quarantine_do_not_blind_an_examination(recipe):
    spoil_features(recipe, every=6)
    recipe.train(faulty("random weights", first=230))
    assert "on the same batches" in recipe.events("rollback")[0]["message"]


@pytest.mark.torch
def test_a_precision_that_keeps_failing_is_given_up_for_fp32(recipe):
    recipe.train(faulty("low precision", first=20, last=9999) + " train.precision=bf16")
    events = recipe.events("precision")
    assert {event["module"] for event in events} == {"network.weak_spot"}
    assert events[-1]["message"].endswith("all steps are now in fp32")
    assert not recipe.events("skip")
    assert_recovered(recipe)


@pytest.mark.torch
def test_a_batch_that_runs_out_of_memory_is_split_and_its_longest_utterance_named(recipe):
    recipe.train(faulty("memory", first=3) + " train.epochs=1")
    (event,) = recipe.events("memory")
    assert f"in 2 pieces; its longest utterance is {event['utts'][0]}, of " in event["message"]
    assert not recipe.events("skip")


def test_huge_logits_are_divergence_and_not_bad_data(recipe):
    with pytest.raises(GaveUp, match="the data is not to blame"):
        recipe.train(faulty("huge logits", first=30, last=99999))
    assert not recipe.events("quarantine")


def test_a_recurring_fault_is_retried_differently_and_ends_in_a_diagnosis(recipe):
    overrides = "model.class=user_models:Recurring model.options.at=70 train.epochs=20 parallel.warm_share=1"
    error = run(*recipe.train_command(overrides, phase="warm"), status=3).stderr
    assert "gave up after 8 rollbacks" in error
    assert "look at network.hidden in model.class=user_models:Recurring" in error
    rollbacks = recipe.events("rollback")
    assert len({event["message"] for event in rollbacks}) == 8
    assert recipe.events()[-1]["kind"] == "give_up"

    best = min(recipe.events("dev"), key=lambda event: (event["error"], event["loss"]))
    assert f"The best model (step {best['step']}," in error
    for weights in [
        SavedModel.load(recipe.exp / "best").weights,
        *map(load_tensors, recipe.exp.glob("checkpoints/*/model*")),
    ]:
        assert all(tensor.isfinite().all() for tensor in weights.values())


@pytest.mark.torch
def test_a_rate_far_too_high_is_found_though_nothing_blows_up(recipe):
    """Such a run is chaotic: in some, a dev check comes first, and its cut of the rate is enough."""
    causes = []
    for seed in range(5):
        shutil.rmtree(recipe.exp, ignore_errors=True)
        recipe.train(f"optim.lr=1 train.epochs=20 train.seed={seed}")
        causes.append(recipe.events("rollback")[-1]["cause"])
        assert not recipe.events("skip")
        assert_recovered(recipe)
    assert "rate" in causes


def test_a_rate_far_too_low_is_named(recipe):
    with pytest.raises(GaveUp, match=r"not learning.*raise optim.lr from 1e-07"):
        recipe.train("optim.lr=1e-7 train.epochs=70")


def test_shuffled_transcripts_are_named(recipe):
    path = recipe.data / "train_clean/text"
    texts, random = read_transcripts(path), np.random.default_rng(0)
    write_table(path, dict(zip(texts, random.permutation(list(texts.values())), strict=True)))
    with pytest.raises(GaveUp, match=r"not learning.*transcripts that do not belong to their audio"):
        recipe.train("train.epochs=70")


def test_harder_data_is_examined_and_the_run_ends_as_it_would_without_guards(recipe, monkeypatch):
    """From the 100th step, every batch has a loss that is higher by 2, under any weights."""
    stats_of, steps, looks = StepStats.of, count(), []
    monkeypatch.setattr(
        StepStats,
        "of",
        lambda step, rate: stats_of(replace(step, loss=step.loss + 2 * (next(steps) >= 100)), rate),
    )
    losses = DiskStore.losses
    monkeypatch.setattr(DiskStore, "losses", lambda *args: looks.append(args) or losses(*args))
    recipe.train(LONG)
    assert looks and not recipe.events("rollback")
    monkeypatch.setattr(DiskStore, "losses", None)
    monkeypatch.setattr(StepStats, "of", stats_of)
    recipe.train(LONG, exp="calm")
    assert same_tensors(recipe.last_weights(), recipe.last_weights("calm"))


def test_a_lower_rate_that_does_not_help_is_undone_without_a_trace(recipe, monkeypatch):
    """The updates seem far larger than they are, so the rate is cut to one that learns too slowly."""
    recipe.train(LONG, exp="calm")
    stats_of = StepStats.of
    monkeypatch.setattr(
        StepStats, "of", lambda step, rate: stats_of(replace(step, update_size=100 * rate), rate)
    )
    recipe.train(LONG)
    (rollback,), (undo,) = recipe.events("rollback"), recipe.events("undo")
    assert (rollback["cause"], rollback["to_step"], undo["to_step"]) == ("rate", 0, rollback["step"])
    assert recipe.events("summary")[0]["counts"]["undo"] == 1
    assert same_tensors(recipe.last_weights(), recipe.last_weights("calm"))


def test_a_rollback_that_does_not_help_is_undone_and_not_tried_again(recipe):
    overrides = "model.class=user_models:Smoothed model.options.at=120 optim.lr=0.015 optim.decay=none"
    recipe.train(f"{overrides} train.epochs=50 parallel.warm_share=1")
    (rollback,), (undo,) = recipe.events("rollback"), recipe.events("undo")
    assert undo["to_step"] == rollback["step"] >= 220
    assert recipe.metrics()[-1]["lr"] == 0.015
    assert_recovered(recipe)


def test_a_finite_spike_that_comes_back_and_passes_is_never_given_up(recipe):
    overrides = "model.class=user_models:Recurring model.options={at: 70, is_finite: true} optim.lr=0.03"
    recipe.train(f"{overrides} train.epochs=30 parallel.warm_share=1")
    assert len(recipe.events("rollback")) == 1
    assert "passed by itself; undid the cut" in recipe.events("undo")[0]["message"]
    assert_recovered(recipe)


def test_a_rate_that_the_guards_made_too_low_is_given_back_and_not_blamed_on_the_user(recipe, monkeypatch):
    at_start = RunState.at_start

    def with_a_cut(chance_loss):
        state = at_start(chance_loss)
        state.supervisor.rate.limit = state.supervisor.rate.lowest = 1e-7
        return state

    monkeypatch.setattr(RunState, "at_start", with_a_cut)
    recipe.train("train.epochs=70")
    assert "undid the guards' cut of the peak rate to 1e-07" in recipe.events("undo")[0]["message"]
    assert_recovered(recipe)


def test_an_archive_that_is_away_for_a_moment_is_an_event(recipe, monkeypatch):
    load, calls = Loader.load, count()

    def load_after_moving(loader, *args):
        if next(calls) == 10:
            archives.rename(away)
            threading.Timer(0.7, away.rename, [archives]).start()
        return load(loader, *args)

    recipe.run_stages_2_to_4()  # so that the archives are this test's own
    archives, away = recipe.data / "fbank/train", recipe.data / "fbank/away"
    monkeypatch.setattr(Loader, "load", load_after_moving)
    recipe.train()
    assert str(archives) in recipe.events("retry")[0]["message"]
    assert recipe.events("final")
