"""The drill in which a published encoder is fine-tuned at a hundred times its learning rate."""

import json

from ballast.config.schema import OptimConfig
from ballast.drills.result import DrillResult, compare
from ballast.drills.setup import DrillSetup
from ballast.storage.events import EventKind

_TIMES = 100


def encoder_rate(setup: DrillSetup) -> DrillResult:
    """Runs the drill in which the encoder forgets what it knew, and the model writes nothing."""
    clean, unguarded, guarded = setup.three_runs("", raised_rate(setup.config().optim))
    expected = {"there was no rollback": bool(guarded.of_kind(EventKind.ROLLBACK))}
    return compare(clean, unguarded, guarded, guarded.rollbacks(), expected)


def raised_rate(config: OptimConfig) -> str:
    """Returns the override that raises the rates of `optim.groups`, or the only rate if there is no group."""
    if not config.groups:
        return f"optim.lr={config.lr * _TIMES:f}"
    groups = [group.to_dict() | {"lr_scale": group.lr_scale * _TIMES} for group in config.groups]
    return f"optim.groups={json.dumps(groups)}"
