"""Puts the recipes and scripts into the wheel, for `ballast new`. The rest is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# Named one by one, because a recipe's folder also holds the corpora and experiments of past runs.
RECIPE_FILES = ("egs/*/*.sh", "egs/*/conf/*", "steps/*.sh", "utils/*.sh", "utils/*.py", "local/*.py")


class BuildWithRecipes(build_py):
    def run(self) -> None:
        super().run()
        kit = Path(self.build_lib, "ballast", "_kit")
        shutil.rmtree(kit, ignore_errors=True)
        for pattern in RECIPE_FILES:
            for source in Path().glob(pattern):
                (kit / source).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, kit / source)


setup(cmdclass={"build_py": BuildWithRecipes})
