import re

import pytest

from ballast.errors import InputError
from support import ROOT, decode

pytestmark = pytest.mark.torch


def test_the_manuals_model_and_criterion_train_and_decode(recipe, tmp_path, monkeypatch):
    *_, model, criterion = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL
    )
    (tmp_path / "from_the_manual.py").write_text(model + criterion)
    monkeypatch.syspath_prepend(tmp_path)
    mine = "model.class=from_the_manual:Tiny criterion.class=from_the_manual:Doubting"
    recipe.run_stages_3_and_4(mine)
    recipe.train(f"{mine} train.epochs=12 optim.lr=0.05")
    assert "the Doubting loss" in recipe.events("phase")[0]["message"]
    assert float((decode(recipe, recipe, "test") / "wer").read_text().split()[1]) < 30


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("criterion.class=flipflip", "flipflop"),
        ("criterion.class=ballast.criteria.base:Criterion", "lacks __call__, best_path, min_frames"),
        ("criterion.class=flipflop criterion.backend=torch", "computed by k2 only"),
    ],
)
def test_a_criterion_that_cannot_be_used_is_refused(recipe, overrides, message):
    with pytest.raises(InputError, match=message):
        recipe.warm_start(overrides)
