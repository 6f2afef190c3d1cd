import random

import pytest

from ballast.data.batches.dealing import deal


def test_the_dearest_step_goes_to_the_worker_with_the_least_work():
    assert deal([9, 5, 9, 5, 4, 6, 1], workers=2, period=4) == [[0, 3, 5, 6], [1, 2, 4]]


def test_rounds_of_one_step_go_by_rank():
    assert deal([1, 9, 1, 9, 1, 9], workers=2, period=1) == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize("workers", [2, 3, 8])
def test_each_step_is_taken_once_in_its_turn_and_no_worker_lags_by_more_than_a_step_varies(workers):
    draw, period = random.Random(workers), 8
    for _ in range(50):
        costs = [draw.randint(60, 100) for _ in range(workers * period)]
        hands = deal(costs, workers, period)
        for turn, steps in enumerate(zip(*hands, strict=True)):
            assert sorted(steps) == list(range(turn * workers, (turn + 1) * workers))
        loads = [sum(costs[step] for step in hand) for hand in hands]
        assert max(loads) - min(loads) <= 40


def test_batches_that_are_read_ahead_are_dealt_as_their_own_round_will_be():
    costs = random.Random(0).choices(range(100), k=18)
    first, second = deal(costs[:9], 3, period=3), deal(costs[9:], 3, period=3)
    both = [[*one, *(9 + step for step in other)] for one, other in zip(first, second, strict=True)]
    assert deal(costs, 3, period=3) == both
    assert deal(costs[:6], 3, period=3) == [hand[:2] for hand in first]
