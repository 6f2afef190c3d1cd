"""What a run keeps on disk: nothing twice, and no more than it said at its start."""

import os
import shutil
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file

from ballast.errors import InputError
from ballast.storage.files import file_digest
from ballast.storage.tensors import load_tensors
from ballast.train.state import incidents, saver
from ballast.train.state.checkpoints import checkpoint_folders
from support import faulty, same_tensors

TEACHER = "model.class=endurance_models:Teacher train.freeze=[hidden]"
FROZEN = {"network.hidden.weight", "network.hidden.bias", "network.constant"}


def bytes_on_disk(exp):
    paths = [path for path in exp.rglob("*") if path.is_file() and path.parent != exp]
    stored = [path.stat() for path in paths if "tensorboard" not in path.parts]
    return sum({status.st_ino: status.st_size for status in stored}.values())


def test_frozen_weights_are_stored_once_and_those_that_change_all_the_same_are_not_lost(recipe):
    recipe.warm_start(TEACHER)
    (first_point,) = recipe.exp.glob("restore_points/*/model.safetensors")
    assert not (FROZEN | {"network.trace"}) & load_file(first_point).keys()
    recipe.train(TEACHER)
    assert load_file(recipe.exp / "frozen.safetensors").keys() == FROZEN | {"network.trace"}
    for path in [*recipe.exp.glob("snapshots/*"), *recipe.exp.glob("checkpoints/*/model*")]:
        assert not FROZEN & load_file(path).keys()
        assert load_tensors(path).keys() > FROZEN
    weights = load_file(recipe.exp / "final/model.safetensors")
    assert weights.keys() > FROZEN and weights["network.trace"].any()

    for folder in (recipe.exp / "final", checkpoint_folders(recipe.exp)[-1]):
        shutil.rmtree(folder)
    recipe.train(TEACHER)
    assert same_tensors(recipe.final_weights(), weights)


def test_a_rollback_mends_a_frozen_weight_and_its_incident_stands_alone(recipe):
    recipe.train(faulty("weights", first=5) + " train.freeze=[output] train.epochs=2")
    (rollback,) = recipe.events("rollback")
    assert load_file(f"{rollback['incident']}/model.safetensors")["network.output.bias"].isnan().any()
    frozen = load_file(recipe.exp / "frozen.safetensors")
    assert torch.equal(recipe.final_weights()["network.output.bias"], frozen["network.output.bias"])


def test_damaged_frozen_weights_are_written_anew_or_refused(recipe, trained):
    overrides, path = "train.freeze=[subsampler] train.epochs=2", recipe.exp / "frozen.safetensors"
    recipe.warm_start(overrides, init=trained.exp)
    digest = file_digest(path)
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with pytest.raises(InputError, match=r"frozen.safetensors is missing or damaged.*the same --init"):
        recipe.train(overrides)
    recipe.train(overrides, init=trained.exp)
    assert file_digest(path) == digest


def test_no_tensors_are_stored_twice_for_one_step(recipe):
    recipe.warm_start(
        "train.epochs=8 parallel.warm_share=1 train.checkpoint_every=50 train.keep_checkpoints=9"
    )
    files = list(recipe.exp.rglob("*.safetensors"))
    names = Counter(path.stat().st_ino for path in files)
    assert len(names) == len(set(map(file_digest, files))) < len(files)
    assert names[next(recipe.exp.glob("restore_points/*50/optimizer*")).stat().st_ino] == 2


def test_a_large_model_is_written_without_a_copy_and_needs_no_hard_links(recipe, monkeypatch):
    def refuse(*_):
        raise PermissionError

    overrides = faulty("weights", first=12) + " train.epochs=3"
    recipe.train(overrides, "small")
    monkeypatch.setattr(saver, "_LARGEST_COPY", 0)
    monkeypatch.setattr(saver, "copy_to_host", refuse)
    monkeypatch.setattr(os, "link", refuse)
    recipe.train(overrides)
    small, large = (
        {path.relative_to(exp): file_digest(path) for path in exp.rglob("*.safetensors")}
        for exp in (recipe.paths("small").exp, recipe.exp)
    )
    assert small == large and recipe.events("rollback")


@pytest.mark.parametrize("megabytes", [0, 0.001])
def test_an_incident_that_will_be_discarded_is_not_copied(recipe, monkeypatch, megabytes):
    written = []
    monkeypatch.setattr(incidents, "save_tensors", lambda path, _: written.append(path))
    recipe.train(faulty("weights", first=5) + f" train.epochs=1 guards.incident_mb={megabytes}")
    (rollback,) = recipe.events("rollback")
    assert ("would exceed guards.incident_mb" in rollback["message"]) == bool(megabytes)
    assert not written and not list(recipe.exp.glob("*incident*"))


@pytest.mark.torch
@pytest.mark.parametrize(
    "overrides", ["train.epochs=1", "train.epochs=24", "optim.name=sgd train.freeze=[up]"]
)
def test_a_run_says_how_much_disk_it_needs(recipe, monkeypatch, overrides):
    sizes, fsync = [], os.fsync
    # Only the thread that syncs a file changes the folder, and each is at its largest then.
    monkeypatch.setattr(os, "fsync", lambda file: sizes.append(bytes_on_disk(recipe.exp)) or fsync(file))
    recipe.train(f"model.class=endurance_models:Broad optim.lr=0.001 {overrides}")
    first = recipe.events()[0]
    assert first["kind"] == "disk"
    frozen = sum(path.stat().st_size for path in recipe.exp.glob("frozen*"))
    assert max(sizes) + frozen <= first["bytes_needed"] < 2 * max(sizes)


def test_a_run_stops_at_its_start_if_the_disk_is_too_small(recipe, monkeypatch):
    def leave_free(size):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size))

    usage = shutil.disk_usage(recipe.root)
    recipe.warm_start(exp="roomy")
    needed = recipe.events("disk", "roomy")[0]["bytes_needed"]
    leave_free(needed - 1)
    with pytest.raises(
        InputError, match=r"needs up to .* MB .*exp/ctc has room for .*train.keep_checkpoints"
    ):
        recipe.warm_start()
    assert not list(recipe.exp.rglob("*.safetensors"))
    recipe.warm_start("train.keep_checkpoints=1")
    recipe.train(exp="roomy")  # what it has stored already counts
    assert recipe.events("final", "roomy")
