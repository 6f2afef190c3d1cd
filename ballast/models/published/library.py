"""The `transformers` library, which is the extra `pretrained`."""

import shlex
import sys
from functools import cache
from typing import Any

from ballast.errors import InputError
from ballast.system import compat


@cache
def import_transformers() -> Any:
    """Imports the library, or raises `InputError` with the command that installs it."""
    compat.stand_in_for_broken_fsdp()
    try:
        import transformers
    except ImportError:
        wanted = shlex.join([sys.executable, "-m", "pip", "install", compat.TRANSFORMERS])
        raise InputError(f"a published model needs transformers; run: {wanted}") from None
    transformers.logging.set_verbosity_error()  # Ballast gives its own account of what was loaded
    transformers.logging.disable_progress_bar()
    return transformers


def config_of(architecture: dict[str, Any]) -> Any:
    """Returns the library's object for the contents of a config.json."""
    transformers = import_transformers()
    if (kind := architecture["model_type"]) not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{kind} needs a newer transformers than {transformers.__version__}, and torch 2.6 or newer; "
            f"run: {shlex.quote(sys.executable)} -m pip install --upgrade torch transformers, "
            "in an environment without PyPI's k2 (BALLAST_K2=none tools/install.sh --rebuild makes one)."
        )
    return transformers.CONFIG_MAPPING[kind].from_dict(dict(architecture))
