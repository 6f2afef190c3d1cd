"""The experiment folder: whether this run is the one that it holds, and where to go on from."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ballast.config.files import format_config, load_config
from ballast.config.resuming import CONFIG_FILE, forbidden_changes
from ballast.config.schema import Config
from ballast.errors import InputError
from ballast.models.saved import FINAL_FOLDER
from ballast.storage.events import EVENTS_FILE, METRICS_FILE, EventKind, RunEvent, drop_torn_line, write_event
from ballast.storage.files import INFO_FILE, read_info, write_bytes, write_info
from ballast.storage.origins import earliest, refuse_stale
from ballast.storage.variants import key_of
from ballast.system import installed
from ballast.train.inputs import Inputs
from ballast.train.state.checkpoints import Checkpoint, checkpoint_folders, find_checkpoint, remove_drafts


def resolve(config: Config, exp: Path, best_precision: str) -> Config:
    """Settles the keys that are left to the trainer. A run that has begun keeps what it had."""
    train = config.train
    begun = load_config(exp / CONFIG_FILE) if checkpoint_folders(exp) else None
    if train.precision == "auto":
        config = config.with_training(precision=begun.train.precision if begun else best_precision)
    if train.fit_batch and begun and begun.train.fit_batch:
        config = config.with_training(batch_seconds=min(begun.train.batch_seconds, train.batch_seconds))
    if begun:  # perhaps with a release in which these had fixed defaults
        unset = {key for key in ("warm_share", "period") if getattr(config.parallel, key) is None}
        parallel = config.parallel.model_copy(update=begun.parallel.model_dump(include=unset))
        config = config.model_copy(update={"parallel": parallel})
    return config


def register_run(exp: Path, config: Config, inputs: Inputs, init_digest: str | None) -> None:
    """Records what this run trains on. Once there is a checkpoint, refuses any other run.

    Stale inputs are refused here and not as they are read, so that an edit cannot end a run whose workers
    merely restart.
    """
    _refuse_stale_inputs(exp, inputs)
    info = {"data": inputs.identity(), "feature_mean": inputs.statistics.mean.tolist(), "init": init_digest}
    if checkpoint_folders(exp):
        old_info = read_info(exp / INFO_FILE, "experiment", "use another --exp")
        old_config = load_config(exp / CONFIG_FILE)
        if changes := forbidden_changes(old_config, config) or _input_changes(old_info, info):
            raise InputError(
                f"{exp} holds another run ({'; '.join(changes)}); "
                "undo that to resume it, or start afresh with another --exp."
            )
        info = {key: old_info[key] for key in info}
        if config.train.epochs > old_config.train.epochs:
            _set_results_aside(exp, exp / f"after_{old_config.train.epochs}_epochs")
    elif (exp / FINAL_FOLDER).exists():
        raise InputError(f"{exp} holds a finished model but no checkpoint to go on from; use another --exp.")
    train_data = os.path.relpath(inputs.paths.train.resolve(), exp.resolve())  # for the report
    info |= {"train_data": train_data, "train_variant": key_of(inputs.paths.train)}
    write_info(exp / INFO_FILE, "experiment", **info, versions=installed.versions())
    write_bytes(exp / CONFIG_FILE, format_config(config).encode())


def require_registered_data(exp: Path, inputs: Inputs) -> None:
    """Refuses data that has been replaced since `register_run`, for a worker that starts again later."""
    registered = read_info(exp / INFO_FILE, "experiment", "use another --exp")
    if changes := _input_changes(registered, registered | {"data": inputs.identity()}):
        raise InputError(
            f"the data of {exp} was replaced while it trained ({'; '.join(changes)}); undo that."
        )


def tidy_experiment(exp: Path) -> Checkpoint | None:
    """Clears what a kill has left, and returns the checkpoint to go on from."""
    remove_drafts(exp)
    for name in (EVENTS_FILE, METRICS_FILE):
        drop_torn_line(exp / name)
    checkpoint, damaged = find_checkpoint(exp)
    for folder in damaged:
        step = checkpoint.state.progress.step if checkpoint else 0
        write_event(
            exp, RunEvent.of(step, EventKind.CHECKPOINT_DAMAGED, f"{folder} is damaged; using the one before")
        )
    return checkpoint


def _refuse_stale_inputs(exp: Path, inputs: Inputs) -> None:
    if not checkpoint_folders(exp):
        refuse_stale(inputs.changes())
    elif change := earliest(inputs.changes()):
        raise InputError(
            f"{change}; undo that to resume {exp}, or run again with --stage {change.stage} "
            "(and another --exp, unless the data turns out the same)."
        )


def _input_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    changes = []
    for name, now in new["data"].items():
        before = old["data"][name]
        if before["count"] != now["count"]:
            changes.append(f"there were {before['count']} {name} and now are {now['count']}")
        elif before["digest"] != now["digest"]:
            changes.append(f"the {name} are as many as before, but not the same")
    # With a tolerance, since another machine rounds the same features differently.
    if not changes and not np.allclose(old["feature_mean"], new["feature_mean"], atol=1e-2):
        changes.append("the training audio has changed")
    if new["init"] not in (None, old["init"]):
        changes.append("it did not start from this --init")
    return changes


def _set_results_aside(exp: Path, folder: Path) -> None:
    """Moves a shorter run's model and results away, where they cannot pass for the longer run's."""
    for path in [
        exp / "RESULTS",
        exp / "report.html",
        exp / "onnx",
        *exp.glob("decode_*"),
        exp / FINAL_FOLDER,
    ]:
        if path.exists():
            folder.mkdir(exist_ok=True)
            path.rename(folder / path.name)
