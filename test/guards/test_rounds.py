import math
import random

import pytest

from ballast.guards.run.rounds import OF_GRADIENTS, OF_UPDATES, Contribution, RoundJudge, is_worse

SOUND = Contribution(size=1.0, loss=1.0)


def find_bad(*work, history=5):
    judge = RoundJudge()
    for _ in range(history):
        judge.accept({0: SOUND, 1: SOUND})
    return judge.find_bad(dict(enumerate(work)), unit=4.0, limits=OF_UPDATES)


@pytest.mark.parametrize("history", [0, 5])
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (Contribution(math.nan, 1.0), "not finite"),
        (Contribution(9.0, 1.0), "9 times the usual size"),
        (Contribution(1.0, 6.0), "its loss is 6, where 1 is usual"),
        (Contribution(0.0, None, failures=8), "all failed"),
    ],
)
def test_one_sound_worker_is_enough_to_tell(bad, reason, history):
    assert reason in find_bad(SOUND, bad, history=history)[1]
    assert list(find_bad(bad, bad, SOUND, history=history)) == [0, 1]


def test_a_worker_that_did_little_or_nothing_makes_nobody_look_bad():
    assert not find_bad(SOUND, Contribution(0.01, 0.01), Contribution(0.0, None))


def test_sound_rounds_raise_no_alarm():
    draw, judge = random.Random(0), RoundJudge()
    for number in range(300):
        level = 5 * 0.99**number
        work = {
            rank: Contribution(draw.uniform(0.5, 1.5), level * draw.uniform(0.75, 1.25)) for rank in range(4)
        }
        assert not judge.find_bad(work, unit=4.0, limits=OF_UPDATES)
        judge.accept(work)


def test_only_rare_rejections_are_put_up_with():
    judge = RoundJudge()
    for _ in range(5):
        assert judge.count_rejection()
        for _ in range(11):
            judge.accept({})
    assert [judge.count_rejection() for _ in range(3)] == [True, True, False]


def test_what_counts_as_a_worse_model():
    assert [is_worse(loss, 1.0, unit=4.0) for loss in (1.5, 2.5, math.nan)] == [False, True, True]
    assert not is_worse(0.3, 0.01, unit=4.0)


@pytest.mark.parametrize(("norm", "bad"), [(0.5, []), (50, [1])])
def test_a_hard_batch_among_learned_ones_is_no_bad_gradient(norm, bad):
    work = {0: Contribution(0.001, 0.0), 1: Contribution(norm, 0.1)}
    assert list(RoundJudge().find_bad(work, unit=4.6, limits=OF_GRADIENTS)) == bad
