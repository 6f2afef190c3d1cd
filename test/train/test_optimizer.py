import pytest

from ballast.config.schema import OptimConfig
from ballast.train.optim.schedule import learning_rate


@pytest.mark.parametrize(
    ("decay", "expected"),
    [("cosine", [1, 2, 1.7364, 1.1, 0.2]), ("linear", [1, 2, 1.55, 1.1, 0.2]), ("none", [1, 2, 2, 2, 2])],
)
def test_the_rate_warms_up_and_decays(decay, expected):
    config = OptimConfig(lr=2, warmup_share=0.2, decay=decay, final_lr_share=0.1)
    assert [learning_rate(config, p) for p in (0.1, 0.2, 0.4, 0.6, 1)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("warmup", "progress"), [(0, 0), (1, 1)])
def test_the_warm_up_may_be_none_or_all_of_the_run(warmup, progress):
    assert learning_rate(OptimConfig(lr=2, warmup_share=warmup), progress) == 2
