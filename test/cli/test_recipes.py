"""`ballast new`, from a Ballast that is installed outside the clone."""

import os
import shutil
import site
import sys
import sysconfig
from pathlib import Path

import pytest
import soundfile

from support import CONFIG, ROOT, hum, read_jsonl, run


@pytest.fixture
def source(tmp_path):
    """The project's files, and the leftovers of a run, which must stay out of a wheel."""
    ignore = shutil.ignore_patterns(".*", "venv*", "build", "dist", "*.egg-info", "exp", "download", "test")
    shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignore)
    (tmp_path / "source/egs/an4/exp").mkdir()
    (tmp_path / "source/egs/an4/exp/leftover.sh").touch()
    return tmp_path / "source"


def from_wheel(source):
    run(sys.executable, "-m", "build", "--outdir", source.parent / "dist", source)  # by way of the sdist
    return next((source.parent / "dist").glob("*.whl"))


def from_git(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_installed_ballast_writes_a_recipe_that_trains(source, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        venv / "bin/python",
        "install",
        "--no-deps",
        "--no-compile",
    ]
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": venv}))
    installed = []
    for package in (from_git(source), from_wheel(source)):
        run(*pip, "--force-reinstall", package)
        installed.append((files_in(packages / "ballast"), (venv / "bin/ballast").read_bytes()))
    assert installed[0] == installed[1]  # so what follows holds for both ways to install
    run(sys.executable, "-m", "compileall", "-q", packages / "ballast")  # or each step would do it anew
    shutil.rmtree(source)
    # The dependencies are borrowed from this environment. Its editable Ballast is not, as that needs a hook.
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert not list(packages.rglob("leftover.sh"))

    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for number in range(0, 256, 8):
        digits = f"{number:08b}"
        soundfile.write(
            corpus / f"{'_'.join(digits)}.wav", hum([("LOW", "HIGH")[int(d)] for d in digits]), 8000
        )
    (tmp_path / "tones.yaml").write_text(CONFIG)
    bare = {"cwd": tmp_path, "env": {"PATH": os.defpath}}
    run(venv / "bin/ballast", "new", "my recipe", "--from", "yesno", **bare)
    options = ["--corpus", "corpus", "--config-yaml", "tones.yaml", "--set", "train.epochs=24", "--nj", 1]
    options += ["--set", "graph.enabled=false"]
    run("my recipe/run.sh", *options, **bare)

    exp = tmp_path / "my recipe/exp/ctc"
    assert [event["workers"] for event in read_jsonl(exp / "events.jsonl") if "workers" in event] == [2]
    assert float((exp / "RESULTS").read_text().splitlines()[-1].split()[1]) < 10


@pytest.mark.torch
def test_recipes_copied_by_earlier_releases_find_what_they_call(tmp_path):
    """Their local/nanopore.py imports these, and their steps/run_ctc.sh asks `has-graph`."""
    from ballast.cli.arguments import Parser, add_command, add_config_options, config_of, positive  # noqa: F401
    from ballast.compat import k2_is_installed  # noqa: F401
    from ballast.data.download import Archive, download_corpus  # noqa: F401
    from ballast.errors import InputError, exit_on_error  # noqa: F401
    from ballast.nanopore.preparation import prepare_reads  # noqa: F401
    from ballast.nanopore.simulator import PoreModel, Settings, simulate_file  # noqa: F401

    run("ballast", "step", "has-graph", tmp_path / "absent", status=1)
    run("ballast", "step", "has-graph", "--set=graph.enabled=false", tmp_path, status=1)
    run("ballast", "step", "has-graph", tmp_path)
