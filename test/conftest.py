import os
import shutil
import sys
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and exact comparisons need equal threads
os.environ["BALLAST_MODEL_PATH"] = str(Path(__file__).parent)  # for user_models.py

import pytest
import torch
from filelock import FileLock

import local_slurm
from ballast.system.installed import k2_is_installed
from support import PAUSING, FileHandler, Recipe, run

IS_STRICT = "strict_device" in sys.modules  # see docs/development.md


def pytest_addoption(parser):
    parser.addoption("--k2", choices=["required", "absent"], help="fail unless k2 is, or is not, installed")
    parser.addoption("--slurm", choices=["required"], help="fail unless Slurm is installed")
    parser.addoption("--slow", action="store_true", help="also run the tests that take many minutes")


def pytest_configure(config):
    if config.option.markexpr == "strict" and not IS_STRICT:
        raise pytest.UsageError("-m strict needs the full path of test/strict on PYTHONPATH")
    wanted = config.getoption("--k2")
    if wanted and k2_is_installed() != (wanted == "required"):
        raise pytest.UsageError(f"--k2={wanted} does not hold in this environment")
    if config.getoption("--slurm") and not local_slurm.is_installed():
        raise pytest.UsageError("--slurm=required does not hold on this machine")


def pytest_collection_modifyitems(items):
    """Starts the Slurm tests first, so that their long waits pass while the others run."""
    items.sort(key=lambda item: "slurm" not in item.fixturenames)


def pytest_runtest_setup(item):
    if item.get_closest_marker("k2") and not k2_is_installed():
        pytest.skip("k2 is not installed")
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")
    if item.get_closest_marker("strict") and not IS_STRICT:
        pytest.skip("it needs the strict device; see docs/development.md")
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("it takes many minutes; add --slow")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def corpora():
    if "BALLAST_CORPORA" not in os.environ:
        pytest.skip("set BALLAST_CORPORA to a folder of corpora; see docs/development.md")
    return Path(os.environ["BALLAST_CORPORA"])


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Gives a work directory that `fill(recipe)` has filled once, for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def get(name, fill):
        recipe = Recipe(base / name)
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                shutil.rmtree(recipe.root, ignore_errors=True)  # what another worker's failed attempt left
                recipe.root.mkdir()
                fill(recipe)
                (base / f"{name}.done").touch()
        return recipe

    return get


@pytest.fixture(scope="session")
def prepared(shared):
    """A corpus of tones, taken through stage 4. Tests only read it."""
    return shared("prepared", Recipe.prepare)


@pytest.fixture(scope="session")
def trained(prepared, shared):
    """The same corpus, with a model trained to the end on one worker. Tests only read it."""
    return shared("trained", lambda recipe: prepared.copy_to(recipe.root).train("train.epochs=12"))


@pytest.fixture(scope="session")
def undisturbed(prepared, shared):
    """The same corpus, trained on two workers that nobody stopped. Tests only read it."""

    def fill(recipe):
        prepared.copy_to(recipe.root).warm_start(PAUSING)
        (recipe.root / "stage_6.out").write_text(run(*recipe.train_command(PAUSING)).stdout)

    return shared("undisturbed", fill)


@pytest.fixture(scope="session")
def slurm_daemons():
    if not local_slurm.is_installed():
        pytest.skip("Slurm's daemons are not installed; see docs/development.md")
    with local_slurm.cluster():
        yield


@pytest.fixture
def slurm(slurm_daemons):
    yield
    local_slurm.empty_queue()


@pytest.fixture
def recipe(prepared, tmp_path):
    """A copy of `prepared` to change."""
    return prepared.copy_to(tmp_path / "work")


@pytest.fixture
def server(tmp_path):
    """Serves the folder `server.root` at `server.url`, on loopback."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), FileHandler)
    server.root, server.url = tmp_path / "served", f"http://127.0.0.1:{server.server_port}"
    server.ranges, server.honour_ranges, server.cut_after = [], True, None
    server.root.mkdir()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
