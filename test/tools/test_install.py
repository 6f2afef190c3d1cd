"""The installer, with real pip, against wheel pages on loopback. Their torch and k2 are empty stand-ins."""

import platform
import shutil
import sys
import zipfile
from urllib.parse import quote

import pytest
from gpus import Gpus

from k2_wheels import find_wheel
from support import ROOT, refusal, run

PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"
PLATFORM = f"{'macosx_11_0' if sys.platform == 'darwin' else 'linux'}_{platform.machine()}"
TAG = f"{PYTHON}-{PYTHON}-{PLATFORM}"
# An in-tree build backend, so that the stand-in for Ballast needs no download.
BACKEND = """
import shutil
def build_editable(folder, *args, **kwargs):
    shutil.copy("ballast_ctc-1-py3-none-any.whl", folder)
    return "ballast_ctc-1-py3-none-any.whl"
"""


def write_page(path, links):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f'<a href="/{quote(link)}">{link}</a><br>\n' for link in links))


def write_wheel(folder, name, version, tag="py3-none-any", code=""):
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path.name


@pytest.mark.parametrize(
    ("cuda", "expected"),
    [
        (None, ("1.24.4.dev20260101", "2.10.0", None)),
        ("13.0", ("1.24.4.dev20250101", "2.10.0", "12.8")),
        ("12.6", ("1.24.4.dev20250101", "2.9.1", "12.6")),
        ("11.0", ("1.24.4.dev20250101", "2.9.1", "11.8")),
        ("10.2", None),
    ],
)
def test_the_newest_torch_that_fits_is_chosen(server, cuda, expected):
    builds = ["cpu.torch2.9.1", "cpu.torch2.10.0", "cuda11.0.torch1.7.0", "cuda11.8.torch2.9.1"]
    builds += ["cuda12.6.torch2.9.1", "cuda12.8.torch2.10.0"]
    names = [f"k2-1.24.4.dev20250101+{build}-{TAG}.whl" for build in builds]
    names += [
        f"k2-1.24.4.dev20260101+cpu.torch2.10.0-{TAG}.whl",
        f"k2-1.24.4+cpu.torch2.99.0-cp38-cp38-{PLATFORM}.whl",
        f"k2-1.24.4+cpu.torch2.99.0-{PYTHON}-{PYTHON}-win_amd64.whl",
        f"k2-1.24.4+cpu.torch2.99.0-{PYTHON}-{PYTHON}-linux_s390x.whl",
    ]
    for page in ("cpu", "cuda"):
        write_page(server.root / f"{page}.html", [name for name in names if f"+{page}" in name])
    wheel = find_wheel(server.url, cuda and Gpus(cuda))
    assert (wheel and (wheel.k2, wheel.torch, wheel.cuda)) == expected


@pytest.fixture
def clone(server, tmp_path):
    """A stand-in for a clone, and the variables that keep its installer on the loopback server."""
    root = tmp_path / "my clone"
    shutil.copytree(ROOT / "tools", root / "tools", ignore=shutil.ignore_patterns("venv*"))
    (root / "pyproject.toml").write_text(
        '[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]\n'
    )
    (root / "backend.py").write_text(BACKEND)
    write_wheel(root, "ballast_ctc", "1")
    served = server.root
    write_page(served / "simple/graphviz/index.html", [write_wheel(served, "graphviz", "1")])
    torches = [write_wheel(served, "torch", f"{version}+cu126") for version in ("2.9.1", "2.10.0")]
    write_page(served / "whl/cu126/torch/index.html", torches)
    env = {"BALLAST_K2_INDEX": server.url, "BALLAST_TORCH_INDEX": f"{server.url}/whl", "BALLAST_CUDA": "12.6"}
    env |= {"PIP_INDEX_URL": f"{server.url}/simple", "PIP_CONFIG_FILE": "/dev/null", "PIP_NO_CACHE_DIR": "1"}
    env |= dict.fromkeys(["PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL", "PIP_CONSTRAINT", "BALLAST_K2"], "")
    return root / "tools/install.sh", env | {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def publish_k2(server, code=""):
    write_page(
        server.root / "cuda.html", [write_wheel(server.root, "k2", "1.24.4+cuda12.6.torch2.9.1", TAG, code)]
    )


def test_k2_and_its_torch_are_installed_once_and_kept_when_a_change_fails(server, clone):
    script, env = clone
    publish_k2(server)
    report = run(script, env=env).stderr
    assert "installed torch 2.9.1+cu126 and k2 1.24.4+cuda12.6.torch2.9.1 (BALLAST_K2=index)" in report

    requests = len(server.ranges)
    assert run(script, env=env | {"BALLAST_CUDA": ""}).stderr == ""
    assert len(server.ranges) == requests

    failure = run(script, env=env | {"BALLAST_K2": "index", "BALLAST_CUDA": "11.8"}, status=2).stderr
    assert "has no k2 for Python" in failure
    run(script.parent / "venv/bin/python", "-c", "import k2")


def test_auto_says_why_it_passes_over_a_source(server, clone):
    script, env = clone
    publish_k2(server, code="raise ImportError('built for another torch')")
    report = run(script, env=env).stderr
    assert "passing over BALLAST_K2=index: what was installed does not import" in report
    assert "passing over BALLAST_K2=pypi" in report
    assert "installed torch 2.10.0+cu126 and no k2" in report


@pytest.mark.parametrize(
    ("name", "value"), [("BALLAST_K2", "yes"), ("BALLAST_CUDA", "cu128"), ("BALLAST_CUDA_ARCH", "H100")]
)
def test_a_mistyped_variable_is_refused(clone, name, value):
    script, env = clone
    assert f"{name}={value} is unknown" in refusal(script, env=env | {name: value})


def test_gpus_that_no_build_serves_stop_the_installer(server, clone):
    script, env = clone
    publish_k2(server)
    report = run(script, env=env | {"BALLAST_CUDA_ARCH": "7.0,10.0"}, status=2).stderr.splitlines()
    assert "passing over BALLAST_K2=pypi" in report[-2]
    assert "runs on compute capability 7.0 and 10.0 with a driver for CUDA 12.6" in report[-1]
    assert not (script.parent / "venv").exists()


def test_a_folder_of_the_users_is_left_alone(clone, tmp_path):
    script, env = clone
    assert "left alone" in refusal(script, "--venv", script.parents[1], env=env)
    assert script.exists()
