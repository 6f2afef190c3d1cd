import pytest
import torch

from ballast.data.tables import read_transcripts, write_table
from ballast.errors import InputError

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
    assert recipe.events("init")[0]["message"].endswith(f"loaded {len(source)} of {len(source)} tensors")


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
    assert "1 new tokens start afresh" in recipe.events("init")[0]["message"]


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
