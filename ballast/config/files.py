"""Reads, overrides, writes and compares configurations."""

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from ballast.config.schema import Config, GroupConfig, Section
from ballast.errors import InputError, suggest
from ballast.storage.files import read_text


def load_config(path: Path | None = None, overrides: str = "") -> Config:
    """Builds a configuration from the defaults, then the YAML file, then `overrides`.

    `overrides` has the form "a.b=1 c.d=[2, 3]".
    """
    if path is not None and not path.is_file():
        raise InputError(f"the configuration file {path} does not exist; check --config-yaml.")
    tree = (_parse_yaml(read_text(path), str(path)) if path else None) or {}
    if not isinstance(tree, dict):
        raise InputError(f"{path} should hold sections such as 'train:', each with indented keys.")
    tree = {section: keys for section, keys in tree.items() if keys is not None}
    changes = _parse_overrides(overrides)
    model = tree.get("model")
    if isinstance(model, dict) and changes.get("model.class", model.get("class")) != model.get("class"):
        model.pop("options", None)  # they were written for the class that is being replaced
    for key, value in changes.items():
        _assign(tree, key, value)
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def user_path(value: str) -> Path:
    """Resolves a configured path from where the user typed run.sh, and not from the work directory."""
    return Path(os.environ.get("BALLAST_CALLER_DIR", ""), Path(value).expanduser())


def format_config(config: Config) -> str:
    """Returns the configuration as YAML."""
    text = io.StringIO()
    YAML().dump(config.to_dict(), text)
    return text.getvalue()


def differences(old: Section, new: Section, prefix: str = "") -> dict[str, str]:
    """Maps each dotted key whose value differs to 'key was X and is now Y'."""
    before, after = flatten(old.to_dict(), prefix), flatten(new.to_dict(), prefix)
    return {
        key: f"{key} was {json.dumps(before.get(key))} and is now {json.dumps(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key) and {} not in (before.get(key), after.get(key))
    }


def require_same(made_with: Section, wanted: Section, section: str, folder: Path, stage: int) -> None:
    """Refuses the output of an earlier stage that ran with other settings."""
    if changed := differences(made_with, wanted, f"{section}."):
        raise InputError(
            f"{folder} was made with other settings ({'; '.join(changed.values())}); "
            f"pass the same --config-yaml and --set as then, or run again with --stage {stage}."
        )


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns nested dicts into one dict with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return flat


def _parse_yaml(text: str, source: str) -> Any:
    # YAML 1.2, in which 1e-3 is a number and a repeated key is an error.
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}," if mark and "\n" in text else source
        problem = " ".join(str(getattr(error, "problem", error)).split())
        hint = "indent with spaces, not tabs" if "'\\t'" in problem else "correct it"
        raise InputError(f"{where} is not valid YAML ({problem}); {hint}.") from None


def _parse_overrides(overrides: str) -> dict[str, Any]:
    changes = {}
    # A new override starts only at "key=", so that a list may have spaces in it.
    for item in filter(None, re.split(r"\s+(?=[\w.-]+=)", overrides.strip())):
        key, _, value = item.partition("=")
        if not value or not re.fullmatch(r"[\w.-]+", key):
            raise InputError(f"--set takes key=value pairs such as \"train.epochs=5\", not '{item}'.")
        changes[key] = _parse_yaml(value, f"--set {item}")
    return changes


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *branches, leaf = key.split(".")
    for branch in branches:
        tree = tree.setdefault(branch, {})
        if not isinstance(tree, dict):
            raise InputError(f"cannot set {key}, because {branch} is a single value; set that instead.")
    tree[leaf] = value


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    known = flatten(Config().to_dict())
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        if key in known:
            return f"write {key} as a key indented under '{key.split('.')[0]}:'; dots work only in --set."
        if isinstance(problem["input"], dict):
            key = next(iter(flatten(problem["input"], f"{key}.")), key)
        leaf = key.rpartition(".")[2]
        if key.startswith("optim.groups."):
            return f"unknown configuration key {key}; {suggest(leaf, GroupConfig.model_fields)}"
        misplaced = [name for name in known if name.endswith(f".{leaf}")]
        hint = f"did you mean {misplaced[0]}?" if misplaced else suggest(key, known)
        return f"unknown configuration key {key}; {hint}"
    if key.startswith("optim.groups") and problem["type"] in ("model_type", "missing", "tuple_type"):
        return (
            f"{key} is not right; write a list such as optim.groups=[{{names: [subsampler], lr_scale: 0.1}}]."
        )
    if problem["type"] == "model_type":
        return (
            f"{key} is a section; set one of its keys, such as {min(k for k in known if k.startswith(key))}."
        )
    return describe_bad_value(problem)


def describe_bad_value(problem: Mapping[str, Any]) -> str:
    """Returns one of pydantic's validation errors as a sentence."""
    key = ".".join(str(part) for part in problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{key} cannot be {problem['input']!r}: {reason.replace('tuple', 'list, as in [1.0]')}."
