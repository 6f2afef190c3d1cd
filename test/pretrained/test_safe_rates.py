import pytest

from ballast.train.recovery.safe_rates import SafeRates
from ballast.train.state.checkpoints import Checkpoint, checkpoint_folders
from published_models import prepare
from support import same_tensors

pytestmark = pytest.mark.torch
PLAIN = "train.batch_seconds=3 train.precision=fp32 train.log_every=1 features.speeds=[1.0]"


def encoder_at(rate, lr=0.001):
    return f"optim.lr={lr} optim.groups=[{{names: [body], lr_scale: {rate / lr}, start_share: 0.1}}]"


@pytest.fixture
def init(recipe):
    return prepare(recipe, "w2v-bert", PLAIN)


def test_an_encoder_that_is_wrecked_goes_to_its_safe_rate_at_once_and_stays_there(recipe, init):
    recipe.train(f"{PLAIN} {encoder_at(0.005, 0.005)} train.epochs=12 guards.enabled=false", "learned", init)
    learned = recipe.events("dev", "learned")[-1]
    assert learned["loss"] < 1
    recipe.train(f"{PLAIN} {encoder_at(0.5)} train.epochs=6", init=recipe.paths("learned").exp / "final")
    (rollback,) = recipe.events("rollback")
    assert "peak rate of body from 0.5 to 8e-05 for good" in rollback["message"]
    assert rollback["to_step"] == 0 and not recipe.events("undo")
    assert recipe.events("dev")[-1]["loss"] < 1.1 * learned["loss"]
    after = [row["lr"] for row in recipe.metrics() if row["step"] > rollback["step"]]
    assert max(after) > 0.0004, "the output layer keeps its rate"
    assert Checkpoint.open(checkpoint_folders(recipe.exp)[-1]).state.rate_choice.is_safe


def test_an_encoder_that_does_better_at_a_high_rate_gets_it_back_without_a_trace(recipe, init, monkeypatch):
    settings = f"{PLAIN} {encoder_at(0.003)} train.epochs=6"
    recipe.train(settings, init=init)
    (rollback,), (undo,) = recipe.events("rollback"), recipe.events("undo")
    assert (rollback["cause"], undo["to_step"]) == ("rate", rollback["step"])
    # The other guards stay on, since a fused optimizer rounds their clipping unlike the plain loop's.
    monkeypatch.setattr(SafeRates, "suspicion", lambda *_: None)
    recipe.train(settings, "unsuspected", init)
    assert not recipe.events("rollback", "unsuspected")
    assert same_tensors(recipe.last_weights(), recipe.last_weights("unsuspected"))


@pytest.mark.parametrize(
    "settings", [encoder_at(0.0003), f"{encoder_at(0.001)} model.options.train_only=lora"]
)
def test_the_rates_of_common_practice_are_left_alone(recipe, init, settings):
    recipe.train(f"{PLAIN} {settings} train.epochs=6", init=init)
    assert recipe.metrics()[-1]["step"] > 80 and not recipe.events("rollback")
