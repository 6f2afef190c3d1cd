"""The libraries of the `nanopore` extra, which speech recipes do without."""

import importlib
import shlex
import sys
from typing import Any

from ballast.errors import InputError


def import_extra(name: str) -> Any:
    """Imports one of the extra's libraries, or raises `InputError` with the command that installs them."""
    try:
        return importlib.import_module(name)
    except ImportError:
        python = shlex.quote(sys.executable)
        raise InputError(f"nanopore reads need {name}; run: {python} -m pip install h5py edlib") from None
