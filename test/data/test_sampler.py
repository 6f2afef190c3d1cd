from itertools import islice

import numpy as np
import pytest

from ballast.data.batches.sampler import SHAPES, Position, Reshuffle, Sampler, batches_by_length
from ballast.data.features.feature_set import Example
from ballast.storage.files import digest_of


def make_examples(seed):
    random = np.random.default_rng(seed)
    return [
        Example(f"{speed}-u{n}", f"u{n}", "s", "", "", int(frames / speed))
        for n, frames in enumerate(random.integers(20, 1500, 200))
        for speed in random.choice([0.9, 1.0, 1.1], random.integers(1, 4), replace=False)
    ]


def sampler_of(examples, batch_seconds, *args, **options):
    utterances = np.unique([example.original for example in examples], return_inverse=True)[1]
    return Sampler(
        np.array([example.frames for example in examples]), utterances, 100 * batch_seconds, *args, **options
    )


def contents(batches):
    return [batch.indices.tolist() for batch in batches]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_an_epoch_shows_each_utterance_once_within_the_budget(seed, fixed_shapes):
    examples = make_examples(seed)
    batches = list(sampler_of(examples, batch_seconds=12, seed=seed, fixed_shapes=fixed_shapes).epoch(3))
    assert sorted(examples[i].original for b in batches for i in b.indices) == sorted(
        f"u{n}" for n in range(200)
    )
    for indices in contents(batches):
        assert len(indices) == 1 or len(indices) * max(examples[i].frames for i in indices) <= 1200
    assert batches[0].epochs_after > 3
    assert batches[-1].epochs_after == 4


def test_every_speed_gets_its_turn():
    examples = make_examples(0)
    sampler = sampler_of(examples, 30, seed=0)
    assert len({i for epoch in range(40) for b in sampler.epoch(epoch) for i in b.indices}) == len(examples)


def test_the_stream_depends_only_on_seed_and_position():
    examples = make_examples(0)
    whole = list(islice(sampler_of(examples, 60, seed=1).stream(Position()), 100))
    assert whole[-1].position.epoch > 1
    assert contents(islice(sampler_of(examples, 60, seed=1).stream(whole[60].position), 40)) == contents(
        whole[60:]
    )
    assert contents(sampler_of(examples, 60, seed=2).epoch(0)) != contents(
        sampler_of(examples, 60, seed=1).epoch(0)
    )


def test_a_reshuffle_changes_only_what_is_still_to_come():
    examples = make_examples(0)
    plain, changed = (
        sampler_of(examples, 60, 1, reshuffles) for reshuffles in ([], [Reshuffle(1, 5, salt=1)])
    )
    before = len(plain.epoch(0)) + 5
    assert contents(islice(changed.stream(Position()), before)) == contents(
        islice(plain.stream(Position()), before)
    )
    assert contents(changed.epoch(1)) != contents(plain.epoch(1))
    assert sorted(contents(changed.epoch(1))) == sorted(contents(plain.epoch(1)))
    assert contents(changed.epoch(2)) != contents(plain.epoch(2))


def test_evaluation_takes_every_example():
    examples = make_examples(0)
    frames = np.array([example.frames for example in examples])
    assert sorted(np.concatenate(batches_by_length(frames, 500))) == list(range(len(examples)))


def test_the_order_is_that_of_earlier_releases():
    """Or their checkpoints would resume on other data."""
    sampler = sampler_of(make_examples(0), 60, 1, [Reshuffle(1, 5, salt=1)])
    plans = [(b.indices.tolist(), b.epochs_after) for b in islice(sampler.stream(Position()), 100)]
    assert digest_of(plans)[:16] == "95e69a1fee7829ba"


def test_fixed_shapes_are_few_and_cover_all_but_a_remainder_of_each():
    frames = np.random.default_rng(0).integers(100, 1600, 5000)
    sampler = Sampler(frames, np.arange(5000), 10_000, seed=0, fixed_shapes=True)
    batches = [*sampler.epoch(0), *sampler.epoch(1)]
    fixed = [batch for batch in batches if batch.width]
    assert len({(len(batch.indices), batch.width) for batch in fixed}) == SHAPES
    assert len(batches) - len(fixed) <= 2 * SHAPES
    assert all(frames[batch.indices].max() <= batch.width for batch in fixed)
    assert sum(frames[b.indices].sum() for b in fixed) > 0.88 * sum(len(b.indices) * b.width for b in fixed)
