"""The healthy runs of the trainer that the guards were designed with."""

from healthy.recipe import Recipe, model

_SMALL = model("conv", dim=96) + " train.epochs=6"
_RECURRENT = {"dim": 96, "layers": 2, "frontend_channels": 16}

RECIPES = [
    Recipe("mini_10_epochs", lambda c: c.mini, "train.batch_seconds=30 train.epochs=10", needs_mini=True),
    Recipe("mixed", lambda c: c.mixed, _SMALL),
    Recipe("mixed_two_workers", lambda c: c.mixed, f"{_SMALL} train.seed=1", workers=2),
    Recipe("mixed_blstm", lambda c: c.mixed, model("blstm", **_RECURRENT) + " train.epochs=6"),
    Recipe("noisy", lambda c: c.noisy, _SMALL),
    Recipe("an4_sgd", lambda c: c.an4, f"{_SMALL} optim.name=sgd optim.lr=0.03 optim.weight_decay=0.0001"),
    Recipe("an4_rnn", lambda c: c.an4, model("rnn", **_RECURRENT) + " train.epochs=6"),
]
