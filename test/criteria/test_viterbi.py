from itertools import groupby, product

import numpy as np
import pytest

from ballast.criteria.viterbi import forced_path


@pytest.mark.parametrize("target", [[], [1], [1, 1], [2, 1, 2], [1, 1, 2, 2], [1, 2, 1, 2, 1, 2]])
@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_best_of_all_paths(target, seed):
    log_probs = np.random.default_rng(seed).normal(size=(6, 3))
    scores = {
        path: log_probs[range(6), path].sum()
        for path in product(range(3), repeat=6)
        if [label for label, _ in groupby(path) if label] == target
    }
    path, score = forced_path(log_probs, target)
    assert scores[tuple(path)] == pytest.approx(score) == max(scores.values())
