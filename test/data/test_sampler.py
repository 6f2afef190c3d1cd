from itertools import islice

import numpy as np
import pytest

from ballast.data.features import Example
from ballast.data.sampler import Position, Reshuffle, Sampler, batches_by_length


def make_examples(seed):
    random = np.random.default_rng(seed)
    return [
        Example(f"{speed}-u{n}", f"u{n}", "s", "", "", int(frames / speed))
        for n, frames in enumerate(random.integers(20, 1500, 200))
        for speed in random.choice([0.9, 1.0, 1.1], random.integers(1, 4), replace=False)
    ]


def contents(batches):
    return [batch.indices.tolist() for batch in batches]


@pytest.mark.parametrize("seed", range(5))
def test_an_epoch_shows_each_utterance_once_within_the_budget(seed):
    examples = make_examples(seed)
    batches = Sampler(examples, batch_seconds=12, seed=seed).epoch(3)
    assert sorted(examples[i].original for b in batches for i in b.indices) == sorted(
        f"u{n}" for n in range(200)
    )
    for indices in contents(batches):
        assert len(indices) == 1 or len(indices) * max(examples[i].frames for i in indices) <= 1200
    assert batches[0].epochs_after > 3
    assert batches[-1].epochs_after == 4


def test_every_speed_gets_its_turn():
    examples = make_examples(0)
    sampler = Sampler(examples, 30, seed=0)
    assert len({i for epoch in range(40) for b in sampler.epoch(epoch) for i in b.indices}) == len(examples)


def test_the_stream_depends_only_on_seed_and_position():
    examples = make_examples(0)
    whole = list(islice(Sampler(examples, 60, seed=1).stream(Position()), 100))
    assert whole[-1].position.epoch > 1
    assert contents(islice(Sampler(examples, 60, seed=1).stream(whole[60].position), 40)) == contents(
        whole[60:]
    )
    assert contents(Sampler(examples, 60, seed=2).epoch(0)) != contents(
        Sampler(examples, 60, seed=1).epoch(0)
    )


def test_a_reshuffle_changes_only_what_is_still_to_come():
    examples = make_examples(0)
    plain, changed = (Sampler(examples, 60, 1, reshuffles) for reshuffles in ([], [Reshuffle(1, 5, salt=1)]))
    assert contents(changed.epoch(0) + changed.epoch(1)[:5]) == contents(plain.epoch(0) + plain.epoch(1)[:5])
    assert contents(changed.epoch(1)) != contents(plain.epoch(1))
    assert sorted(contents(changed.epoch(1))) == sorted(contents(plain.epoch(1)))
    assert contents(changed.epoch(2)) != contents(plain.epoch(2))


def test_evaluation_takes_every_example():
    examples = make_examples(0)
    assert sorted(np.concatenate(batches_by_length(examples, 5))) == list(range(len(examples)))
