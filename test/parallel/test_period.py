"""The length of a round."""

import pytest

from ballast.config.files import load_config
from ballast.config.schema import ParallelConfig
from ballast.parallel.period import choose_period
from support import run


@pytest.mark.parametrize(
    ("steps", "periods"), [(100, [8, 4, 2, 2]), (10_000, [8, 8, 4, 2]), (300_000, [8, 8, 8, 8])]
)
def test_rounds_are_shorter_only_where_many_workers_share_a_short_run(steps, periods):
    assert [choose_period(ParallelConfig(), workers, steps) for workers in (2, 4, 8, 32)] == periods


@pytest.mark.parametrize("period", [1, 8, 100])
def test_a_given_period_is_kept(period):
    assert choose_period(ParallelConfig(period=period), 32, 100) == period


def test_real_workers_average_as_often_as_they_say(recipe):
    recipe.warm_start(overrides := "parallel.period=null parallel.warm_share=0 train.epochs=6")
    run(*recipe.train_command(overrides, workers=3))
    (final,), size = recipe.events("final"), sum(w.numel() * 4 for w in recipe.final_weights().values())
    assert recipe.events("phase")[1]["period"] == 5
    assert round(final["bytes_exchanged"] / size) == -(-final["step"] // 5) > 2


def test_a_run_that_began_with_a_period_keeps_it_when_none_is_given(recipe):
    recipe.warm_start("parallel.period=8")  # as a release with that default stored it
    recipe.train("parallel.period=null")
    assert load_config(recipe.exp / "config.yaml").parallel.period == 8
