import json
import math

import pytest
import torch

from ballast.parallel.averaging import even_out
from ballast.parallel.launch import launch_workers
from group_work import average_three_rounds, average_with_frozen_weights

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_real_workers_agree_on_the_weighted_mean(tmp_path, kind):
    workers = 3
    launch_workers(average_three_rounds, workers, kind, tmp_path)
    results = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(workers)]
    assert len({result.pop("pid") for result in results}) == workers
    assert [result.pop("finite") for result in results] == [True, False, True]
    assert results[0] == results[1] == results[2]
    assert results[0]["gathered"] == ["", "é", "éé"]

    weighted, without_worker_1, undone = results[0]["rounds"]
    assert weighted["weight"] == [1 + 0.5 * 0 + 0.25 * 1 + 0.25 * 2]
    assert weighted["running_mean"] == [0.25 * 10 + 0.25 * 20]
    assert weighted["num_batches_tracked"] == [2]
    assert without_worker_1["weight"] == [1.75 + 0.5 * 0 + 0.5 * 2]
    assert undone["weight"] == without_worker_1["weight"]
    assert undone["constant"] == [torch.tensor(0.1).item(), -math.inf]


def test_a_frozen_weight_is_sent_only_once_it_has_changed_on_some_worker(tmp_path):
    launch_workers(average_with_frozen_weights, 2, tmp_path)
    for rank in (0, 1):
        untouched, ruined, moved = json.loads((tmp_path / f"{rank}.json").read_text())
        assert untouched == [4 * 2, True, [1]]
        assert ruined == [4 * 11, rank == 0, [1]]
        assert moved == [4 * 11, True, [1.5]]


@pytest.mark.parametrize("shape", [(6, 20), (6, 8), (20, 6), (6, 4, 5)])
def test_evening_out_keeps_the_directions_and_levels_their_lengths(shape):
    random = torch.Generator().manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=random).flatten(1), full_matrices=False)
    mean = (left * torch.tensor([1, 0.3, 0.1, 0.05, 0.02, 0]) @ right).reshape(shape)
    result = even_out(torch.stack([mean.flip(0), mean]), torch.tensor([0.1, 1.5]), workers=4)[1]
    lengths = left.T @ result.flatten(1) @ right.T
    assert result.norm() == pytest.approx(1.5, rel=1e-4)
    torch.testing.assert_close(lengths, lengths.diag().diag(), atol=1e-3, rtol=0)
    assert lengths.diag()[:5].min() > 0.5 * lengths.max()
    assert abs(lengths[5, 5]) < 1e-3  # no direction is made up


def test_changes_that_cancel_out_are_not_blown_up():
    assert even_out(torch.tensor([[0.01, 0.0]]), torch.ones(1), workers=4)[0].tolist() == pytest.approx(
        [0.02, 0]
    )
    assert not even_out(torch.zeros(1, 3, 3), torch.ones(1), workers=4).any()
