"""Finds a class that the configuration names."""

import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from ballast.errors import InputError, suggest

Base = TypeVar("Base")


def import_class(key: str, name: str, built_in: Mapping[str, type[Base]], base: type[Base]) -> type[Base]:
    """Returns the subclass of `base` that `name` stands for: a built-in name, or package.module:Class.

    `key` is the configuration key that holds `name`, for error messages.
    """
    if name in built_in:
        return built_in[name]
    module_name, _, class_name = name.partition(":")
    if not (class_name and all(part.isidentifier() for part in module_name.split("."))):
        raise InputError(
            f"{key}={name} is neither built in nor package.module:Class; {suggest(name, built_in)}"
        )
    # These come last, so that a stray file there cannot hide an installed module.
    folders = [*os.environ.get("BALLAST_MODEL_PATH", "").split(os.pathsep), str(Path.cwd())]
    sys.path.extend(folder for folder in folders if folder and folder not in sys.path)
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        fix = "mend that file, or install what it lacks"
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            fix = (
                f"put {module_name.replace('.', '/')}.py, with the class {class_name}, in the current "
                "directory, on PYTHONPATH, or in a folder that BALLAST_MODEL_PATH names. A model folder "
                "holds no code, but its ONNX export runs without the class"
            )
        raise InputError(f"cannot import {module_name} for {key} ({error}); {fix}.") from None
    found = getattr(module, class_name, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{module_name} has no {base.__name__} called {class_name}; correct {key}.")
    return found
