"""`ballast new`: copies a recipe, with the scripts that it calls, to a folder of the user's."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from ballast.errors import InputError, suggest
from ballast.storage.files import write_lines

_SCRIPT_FOLDERS = ("steps", "utils", "local")


def new_recipe(folder: Path, recipe: str, command: Path) -> None:
    """Copies `recipe` to `folder`. `command` is the `ballast` executable that the copy is to call."""
    kit = _find_kit()
    known = [path.parent.name for path in kit.glob("egs/*/run.sh")]
    if recipe not in known:
        raise InputError(f"there is no recipe called {recipe}; {suggest(recipe, known)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder; choose another name.")
    source = kit / "egs" / recipe
    copies = {path: path.relative_to(source) for glob in ("*.sh", "conf/*") for path in source.glob(glob)}
    copies |= {path: path.relative_to(kit) for name in _SCRIPT_FOLDERS for path in (kit / name).glob("*.*")}
    for path, name in copies.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
        if path.read_bytes().startswith(b"#!"):  # not every installer keeps the executable bit
            (folder / name).chmod(0o755)
    programs = os.pathsep.join(dict.fromkeys(map(str, (Path(sys.executable).parent, command.parent))))
    write_lines(
        folder / "path.sh",
        [
            "# shellcheck shell=bash",
            "# Puts Ballast and its Python on PATH. Change this line if they move.",
            f'export PATH={shlex.quote(programs)}:"$PATH"',
        ],
    )


def _find_kit() -> Path:
    """Returns the folder that holds the recipes: inside the package in a wheel, and beside it in a clone."""
    package = Path(__file__).parents[1]
    return package / "_kit" if (package / "_kit").is_dir() else package.parent
