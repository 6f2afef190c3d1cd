"""Healthy runs of the trainer that were written once the design of the guards was settled, to test it."""

from healthy.recipe import Recipe, model

_CONFORMER = model("conformer", dim=64, layers=2, heads=2, kernel_size=15, frontend_channels=16)
_CONV = model("conv", dim=96, frontend_channels=16)
_GCONV = model("gconv", dim=64, layers=3, frontend_channels=16)
_SGD = "optim.name=sgd optim.lr=0.05 optim.weight_decay=0.0001"

RECIPES = [
    Recipe("mini_muon", lambda c: c.mini_quick, "train.epochs=2", workers=2, needs_mini=True),
    Recipe("mixed_muon", lambda c: c.mixed, f"{_GCONV} optim.name=muon optim.lr=0.007 train.epochs=4"),
    Recipe("mixed_conformer", lambda c: c.mixed, f"{_CONFORMER} train.epochs=6 train.batch_seconds=15"),
    Recipe(
        "mixed_sgd_ddp", lambda c: c.mixed, f"{_CONV} {_SGD} train.epochs=6 parallel.method=ddp", workers=2
    ),
    Recipe("mixed_bold_rate", lambda c: c.mixed, f"{_CONV} train.epochs=6 optim.lr=0.01 train.seed=2"),
    Recipe("noisy_two_views", lambda c: c.noisy, f"{_CONV} train.epochs=5 criterion.consistency=0.2"),
    Recipe("yesno", lambda c: c.yesno, "train.batch_seconds=7"),
    Recipe("nanopore", lambda c: c.nanopore, "train.epochs=2"),
]
