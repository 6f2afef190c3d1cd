"""Running the same command again, or one that is not quite the same."""

import json
import resource
import shutil

import pytest

from ballast.data.corpus.tables import read_transcripts, write_table
from ballast.errors import InputError
from ballast.report.status import describe_experiment
from ballast.storage.locking import lock_experiment
from ballast.train.phases import train_in_parallel
from ballast.train.state.checkpoints import checkpoint_folders
from support import refusal, same_tensors


def test_a_finished_run_is_left_as_it_is(recipe):
    recipe.train()
    weights, metrics = recipe.final_weights(), recipe.metrics()
    recipe.train("train.log_every=1")
    assert same_tensors(recipe.final_weights(), weights)
    assert recipe.metrics() == metrics


def test_more_epochs_go_on_and_keep_the_earlier_model(recipe):
    recipe.train()
    weights = recipe.final_weights()
    recipe.warm_start("train.epochs=6")
    assert not (recipe.exp / "final").exists()
    recipe.train("train.epochs=6")
    assert [event["epoch"] for event in recipe.events("dev")] == [1, 2, 3, 4, 5, 6]
    assert same_tensors(recipe.final_weights("ctc/after_4_epochs"), weights)
    assert not same_tensors(recipe.final_weights(), weights)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("optim.lr=0.5", "optim.lr was 0.01 and is now 0.5"),
        ("train.epochs=3", "train.epochs was 4 and is now 3"),
        ("tokens.kind=char", 'tokens.kind was "word" and is now "char".*--stage 3'),
        ("features.speeds=[1.0]", "features.speeds was .*--stage 2"),
    ],
)
def test_another_configuration_is_refused_by_name(recipe, overrides, message):
    recipe.warm_start()
    with pytest.raises(InputError, match=message):
        recipe.train(overrides)
    assert (recipe.exp / "config.yaml").exists()
    recipe.train()
    assert recipe.events("final")


@pytest.mark.parametrize(
    ("text", "message"), [(None, "were 144 training utterances and now are 143"), ("", "not the same")]
)
def test_other_data_is_refused_by_name(recipe, text, message):
    recipe.warm_start()
    texts = read_transcripts(recipe.data / "train_clean/text") | {"train0-00": text}
    write_table(recipe.data / "train_clean/text", {utt: t for utt, t in texts.items() if t is not None})
    with pytest.raises(InputError, match=message):
        recipe.train()


def test_features_made_again_elsewhere_are_the_same_data(recipe):
    recipe.warm_start()
    recipe.make_features("train", jobs=3)
    recipe.run_stages_3_and_4()
    recipe.train()
    assert [event["epoch"] for event in recipe.events("dev")] == [1, 2, 3, 4]


def test_stage_6_needs_the_warm_start(recipe):
    with pytest.raises(InputError, match="run stage 5 first"):
        train_in_parallel(recipe.config(), recipe.paths(), workers=2)


def test_a_second_run_on_one_experiment_is_refused(recipe):
    with lock_experiment(recipe.exp):
        assert "another run is training" in refusal(*recipe.train_command(phase="warm"))
    assert not recipe.events("died")


@pytest.mark.parametrize("keep", [1, 3])
def test_only_the_newest_checkpoints_are_kept(recipe, keep):
    recipe.train(f"train.epochs=6 train.keep_checkpoints={keep} train.combine_last=2")
    steps = [event["step"] for event in recipe.events("dev")]
    assert sorted(path.name for path in (recipe.exp / "checkpoints").iterdir()) == [
        f"step-{s:09}" for s in steps[-keep:]
    ]
    assert len(list((recipe.exp / "snapshots").iterdir())) == keep + 1


@pytest.mark.torch
@pytest.mark.parametrize("name", ["model.safetensors", "optimizer-0.safetensors", "ballast.json"])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(recipe, name, optimizer):
    recipe.train(f"optim.name={optimizer}")
    weights = recipe.final_weights()
    shutil.rmtree(recipe.exp / "final")
    path = checkpoint_folders(recipe.exp)[-1] / name
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    (recipe.exp / "checkpoints/.step-000000099.unfinished").mkdir()
    recipe.train(f"optim.name={optimizer}")
    assert len(recipe.events("checkpoint_damaged")) == 1
    assert same_tensors(recipe.final_weights(), weights)
    assert not list((recipe.exp / "checkpoints").glob(".*"))


def test_a_newer_releases_checkpoint_is_not_taken_for_damage(recipe):
    recipe.train()
    path = checkpoint_folders(recipe.exp)[-1] / "ballast.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match="upgrade Ballast"):
        recipe.train()
    assert path.exists()


def test_a_disk_that_fills_while_saving_leaves_the_last_checkpoint(recipe):
    recipe.train(exp="undisturbed")
    recipe.warm_start()
    before = checkpoint_folders(recipe.exp)
    size = (before[-1] / "model.safetensors").stat().st_size + 1000  # too little for the optimizer

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    complaint = refusal(*recipe.train_command(workers=1), preexec_fn=limit_files)
    assert f"{recipe.exp}/checkpoints/" in complaint and "File too large" in complaint
    assert dict(describe_experiment(recipe.exp))["State"] == complaint.replace("ballast:", "died:")
    assert checkpoint_folders(recipe.exp) == before
    recipe.train()
    assert same_tensors(recipe.final_weights(), recipe.final_weights("undisturbed"))
