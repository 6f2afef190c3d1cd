import json
import math

import pytest
import torch

from ballast.parallel.launch import launch_workers
from team_work import average_three_rounds


@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_real_workers_agree_on_the_weighted_mean(tmp_path, kind):
    workers = 3
    launch_workers(average_three_rounds, workers, kind, workers, tmp_path)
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
