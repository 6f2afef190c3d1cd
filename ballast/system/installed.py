"""What is installed: the versions of the libraries, and whether k2 is there. It does not import torch."""

import importlib.util
import platform
import shlex
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import ballast

FLASHLIGHT = "the package flashlight-text, which comes with Ballast on Python 3.12 and older"


def k2_is_installed() -> bool:
    spec = importlib.util.find_spec("k2")
    return spec is not None and spec.origin is not None  # a bare folder named k2 has no origin


def flashlight_is_installed() -> bool:
    try:
        return importlib.util.find_spec("flashlight.lib.text") is not None
    except ModuleNotFoundError:
        return False


def versions() -> dict[str, str]:
    """Returns the version of Python and of each library, by name."""
    import torch  # only torch itself knows the suffix of its build

    found = {
        "Ballast": ballast.__version__,
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
    }
    for name in ("k2", "lhotse", "sentencepiece", "flashlight-text"):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def k2_fix_command() -> str:
    """Returns the shell command that installs a k2 which fits this environment."""
    installer = Path(__file__).parents[2] / "tools" / "install.sh"
    if Path(sys.prefix).resolve() == (installer.parent / "venv").resolve():
        return f"BALLAST_K2=auto {shlex.quote(str(installer))} --rebuild"
    python = shlex.quote(sys.executable)
    return f"{python} -m pip install k2utils && {python} -m k2utils install k2"
