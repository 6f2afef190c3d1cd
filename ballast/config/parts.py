"""Finds the pluggable parts, each of which is one file: front ends, loss terms, optimizers and decoders.

A part's name is that of its file, so adding the file is all that it takes. Listing the names imports nothing.
"""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

FRONT_ENDS = "data.front_ends"
LOSS_TERMS = "train.optim.terms"
OPTIMIZERS = "train.optim.optimizers"
DECODERS = "decode.decoders"


def part_names(package: str) -> tuple[str, ...]:
    """Returns the parts in one of those packages: all its files but base.py and those that start with _."""
    folder = Path(__file__).parents[1].joinpath(*package.split("."))
    names = (module.name for module in pkgutil.iter_modules([str(folder)]))
    return tuple(sorted(name for name in names if name != "base" and not name.startswith("_")))


def find_part(package: str, name: str, base: type) -> Any:
    """Imports a part's file, and returns the one subclass of `base` that it defines."""
    module = importlib.import_module(f"ballast.{package}.{name}")
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    (found,) = (kind for kind in classes if issubclass(kind, base) and kind.__module__ == module.__name__)
    return found


def name_of_part(part: object) -> str:
    """Returns the name under which `find_part` finds this object's class."""
    return type(part).__module__.rpartition(".")[2]
