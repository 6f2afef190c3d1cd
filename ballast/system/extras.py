"""Imports the libraries of Ballast's optional extras."""

import importlib
import shlex
import sys
from types import ModuleType

from ballast.errors import InputError


class MissingExtra(InputError):
    """An error for a library that is not installed. It is no fault of the file that needed it."""


def import_extra(module: str, purpose: str, extra: str = "media") -> ModuleType:
    """Imports a module, or raises `MissingExtra` with the command that installs its package."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        if package == "pyarrow" and not importlib.import_module("numpy").__version__.startswith("2"):
            package += "<26"  # later ones install beside NumPy 1, and then refuse to import
        command = shlex.join([sys.executable, "-m", "pip", "install", package])
        raise MissingExtra(f"{purpose} needs the extra `{extra}` ({error}); run: {command}") from None
