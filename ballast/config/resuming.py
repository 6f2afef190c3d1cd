"""Which settings an experiment may change as it is resumed, and which file holds the ones to resume with."""

from pathlib import Path

from ballast.config.files import differences, load_config
from ballast.config.schema import Config
from ballast.errors import InputError

CONFIG_FILE = "config.yaml"
# These change where and how a run is watched, not what it learns.
_FREE_KEYS = {
    "train.device",
    "train.log_every",
    "train.keep_checkpoints",
    "train.checkpoint_every",
    "guards.incident_mb",
    "parallel.deadline_seconds",
}
# What the first two change is compared through the data itself. The others act after training.
_FREE_SECTIONS = ("source.", "audit.", "graph.", "decode.")


def forbidden_changes(old: Config, new: Config) -> list[str]:
    """Describes each change that would make a run another one."""
    allowed = _FREE_KEYS | ({"train.epochs"} if new.train.epochs > old.train.epochs else set())
    return [
        text
        for key, text in differences(old, new).items()
        if key not in allowed and not key.startswith(_FREE_SECTIONS)
    ]


def outdated_by(exp: Path, default: Path, overrides: str) -> list[str]:
    """Describes how a recipe's default file differs from an experiment, if that one's own file would do.

    That is so after a release has changed the defaults.
    """
    own = exp / CONFIG_FILE
    try:
        old, kept, new = load_config(own), load_config(own, overrides), load_config(default, overrides)
    except InputError:  # there is no experiment, or the stage that reads it will say what is wrong
        return []
    if forbidden_changes(old, kept):
        return []
    # The trainer settles these by its device and its data.
    settled = {"precision": old.train.precision} if new.train.precision == "auto" else {}
    settled |= old.train.model_dump(include={"batch_seconds"}) if new.train.fit_batch else {}
    return forbidden_changes(old, new.with_training(**settled))
