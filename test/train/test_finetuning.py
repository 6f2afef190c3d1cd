import shutil

import pytest
import torch

from ballast.data.corpus.tables import read_transcripts, write_table
from ballast.errors import InputError
from ballast.models.saved import SavedModel
from ballast.storage.tensors import save_tensors

pytestmark = pytest.mark.torch

FROZEN = "optim.lr=0 train.epochs=1"


def learned(weights):
    return {
        name: tensor for name, tensor in weights.items() if "running_" not in name and "tracked" not in name
    }


def test_init_loads_weights_buffers_and_statistics(recipe, trained):
    recipe.train(FROZEN, init=trained.exp / "final")
    source, result = trained.final_weights(), recipe.final_weights()
    torch.testing.assert_close(learned(result), learned(source), rtol=0, atol=0)
    counter = "network.blocks.0.norm.num_batches_tracked"
    assert result[counter] == source[counter] + recipe.metrics()[-1]["step"]
    assert recipe.events("dev")[0]["error"] == 0
    (event,) = recipe.events("init")
    assert event["message"].endswith(
        f"{len(source)} of {len(source)} tensors; it reproduces the stored output"
    )
    assert event["not_loaded"] == event["unused"] == []


def test_frozen_layers_keep_their_weights_and_statistics(recipe, trained):
    recipe.train("train.freeze=[subsampler, blocks.0] train.epochs=1", init=trained.exp)
    source, result = trained.final_weights(), recipe.final_weights()
    moved = {name.rpartition(".")[0] for name in source if not torch.equal(source[name], result[name])}
    assert moved == {"network.norm", "network.output"}


def test_freezing_a_layer_that_does_not_exist_is_refused(recipe):
    with pytest.raises(InputError, match="subsampler"):
        recipe.warm_start("train.freeze=[subsamplr]")


def test_a_model_that_does_not_reproduce_its_stored_output_is_refused(recipe):
    overrides = "model.class=user_models:Forgetful train.epochs=1"
    recipe.train(overrides, "source")
    with pytest.raises(InputError, match="does not reproduce the output stored with it"):
        recipe.warm_start(overrides, init=recipe.root / "exp/source")
    assert not recipe.events()


def test_lost_batch_norm_statistics_are_noticed_before_the_first_update(recipe, trained):
    model = SavedModel.load(trained.exp)
    shutil.copytree(trained.exp / "final", recipe.root / "model")
    weights = {name: tensor for name, tensor in model.weights.items() if "running_" not in name}
    save_tensors(recipe.root / "model/model.safetensors", weights)
    with pytest.raises(InputError, match="does not reproduce the output stored with it"):
        recipe.warm_start(init=recipe.root / "model")


def test_output_rows_follow_their_tokens(recipe, trained):
    for name in ("train", "train_sp", "dev"):
        path = recipe.data / name / "text"
        write_table(path, {utt: text.replace("MID", "A") for utt, text in read_transcripts(path).items()})
    recipe.run_stages_3_and_4()
    recipe.train(FROZEN, init=trained.exp / "final")
    old, new = (
        weights["network.output.weight"] for weights in (trained.final_weights(), recipe.final_weights())
    )
    assert torch.equal(new[[0, 1, 3, 4]], old[:4])  # <blk> <unk> A HIGH LOW, from <blk> <unk> HIGH LOW MID
    assert not any(torch.equal(new[2], row) for row in old)
    (event,) = recipe.events("init")
    assert "1 new tokens start afresh" in event["message"]
    assert (event["new_tokens"], event["reproduced"]) == (["A"], True)


def test_added_layers_are_listed(recipe, trained):
    recipe.warm_start("model.options.layers=2", init=trained.exp)
    assert "afresh: network.blocks.1.conv.weight" in recipe.events("init")[0]["message"]


def test_a_model_of_another_shape_is_refused(recipe, trained):
    with pytest.raises(InputError, match=r"model\.options\.dim was 32 and is now 64"):
        recipe.warm_start("model.options.dim=64", init=trained.exp)


def test_init_is_not_silently_ignored_by_a_run_under_way(recipe, trained):
    recipe.warm_start()
    with pytest.raises(InputError, match="did not start from this --init"):
        recipe.warm_start(init=trained.exp)
