"""Upgrades checkpoints, restore points and incidents of format version 1, in memory, as they are read."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn


def upgrade_run_state(old: dict[str, Any]) -> dict[str, Any]:
    """Sorts version 1's flat state into the parts of `RunState`."""
    counts, supervisor = dict(old["tally"]), dict(old["supervisor"])
    counts.pop("quarantine", None)
    supervisor["restore_points"] = supervisor.pop("snapshots", [])
    progress = {
        key: old[key]
        for key in ("step", "updates", "position", "epochs_seen", "reshuffles", "bytes_exchanged")
    }
    return {
        "progress": progress | {"rollbacks": counts.pop("rollback", 0)},
        "phase": {key: old[key] for key in ("warm_end", "warm_epochs", "workers")},
        "snapshots": {"steps": old["snapshots"], "best": old["best"]},
        "tally": {"counts": counts},
        "supervisor": supervisor,
        "quarantine": {"failures": old["offences"]},
        "dev_watch": old["dev_watch"],
        "round_judge": old["round_judge"],
    }


def upgrade_incident(
    info: dict[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns an incident's description and its batches' tensors.

    Version 1 had one rate, and two views at most.
    """
    renamed = {
        name.replace("features", "view0").replace("second_view", "view1"): tensor
        for name, tensor in tensors.items()
    }
    return info | {"rates": [info["lr"]], "progress": 0.0}, renamed


def name_optimizer_state(state: Mapping[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Replaces the indices of version 1's optimizer files, which need the model, by the weights' names.

    The indices counted the weights that were not frozen: first the matrices, then the others. State that is
    stored by name passes through, since no name is a number.
    """
    trained = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    ordered = sorted(trained, key=lambda pair: pair[1].ndim <= 1)
    names = {str(index): name for index, (name, _) in enumerate(ordered)}
    parts = {key: key.rpartition(".") for key in state}
    return {f"{names.get(owner, owner)}.{entry}": state[key] for key, (owner, _, entry) in parts.items()}
