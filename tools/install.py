"""Builds a virtual environment with Ballast, torch and the k2 that matches it.

It is quick when nothing has changed, and keeps its earlier choices unless these variables say otherwise:

  BALLAST_K2           index  the newest torch that has a k2 on k2's own wheel pages
                       pypi   torch 1.13.1 and k2 1.23.4: Linux x86-64, Python 3.10 or 3.11, pre-Hopper GPUs
                       none   a current torch, and torch's CTC loss
                       auto   the first of these that works (the default)
  BALLAST_CUDA         the CUDA version of the GPU nodes, such as 12.8, or cpu (default: ask nvidia-smi)
  BALLAST_K2_INDEX     a mirror of k2's wheel pages
  BALLAST_TORCH_INDEX  a mirror of torch's wheel indexes
"""

import argparse
import fcntl
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path

from k2_wheels import find_wheel, numbers

ROOT = Path(__file__).resolve().parents[1]
STATE_FILE = "ballast-install.json"
TESTED_TORCH = "2.13.0"
# These wheels are mis-tagged, so pip takes the Python 3.9 one on every Python unless a hash rules it out.
PYPI_K2_HASHES = {
    (3, 10): "1404589732fdb7f6f5bf62297a20dd73318b7b4f2e10dd52dc3d5b6669688a4c",
    (3, 11): "5b5f709b12b9cd092b583984d0b7d940c9f898101259c998d68d1f4adefa48d4",
}


class InstallError(Exception):
    """A failure of the installation. Its message gives the reason in a sentence."""


class Environment:
    """A virtual environment, with a file that records how this script built it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder / "bin" / "python"

    def create(self) -> None:
        """Replaces the folder by an empty virtual environment."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.write_state({})
        if subprocess.run([sys.executable, "-m", "venv", self.folder]).returncode:
            raise InstallError("python3 -m venv failed; on Debian or Ubuntu, install python3-venv")

    def install(self, *args: str) -> None:
        """Runs `pip install` with these arguments."""
        quiet = [] if sys.stdout.isatty() else ["--quiet"]
        if subprocess.run([self.python, "-m", "pip", "install", *quiet, *args]).returncode:
            raise InstallError(f"pip could not install {' '.join(args)}; its reason is above")

    def read_state(self) -> dict[str, str]:
        """Returns the record of the last installation, which is empty if none has finished."""
        path = self.folder / STATE_FILE
        return json.loads(path.read_bytes() or "{}") if path.exists() and self.python.exists() else {}

    def write_state(self, state: dict[str, str]) -> None:
        (self.folder / STATE_FILE).write_text(json.dumps(state), encoding="utf-8")


def say(message: str) -> None:
    print(f"install.sh: {message}", file=sys.stderr, flush=True)


def ask_nvidia_smi(pattern: str, *args: str) -> str | None:
    """Returns the first group of `pattern` in nvidia-smi's output, or None without the program or a match."""
    if shutil.which("nvidia-smi") is None:
        return None
    found = re.search(pattern, subprocess.run(["nvidia-smi", *args], capture_output=True, text=True).stdout)
    return found[1] if found else None


def torch_index(cuda: str | None) -> str:
    """Returns the URL of torch's wheel index for a CUDA version, or for the CPU if that is None."""
    root = os.environ.get("BALLAST_TORCH_INDEX", "https://download.pytorch.org/whl").rstrip("/")
    return f"{root}/{'cu' + cuda.replace('.', '') if cuda else 'cpu'}"


# Each source makes the environment and installs torch and k2 alone. Their dependencies come with Ballast's,
# from the usual index. `cuda` is BALLAST_CUDA, or "" if that is not set.


def from_index(environment: Environment, cuda: str) -> None:
    """Installs the newest torch that has a k2 on k2's wheel pages, and that k2."""
    index = os.environ.get("BALLAST_K2_INDEX", "https://k2-fsa.github.io/k2")
    newest_cuda = None if cuda == "cpu" else cuda or ask_nvidia_smi(r"CUDA Version: (\d+\.\d+)")
    try:
        wheel = find_wheel(index, newest_cuda)
    except (OSError, HTTPException, ValueError) as error:
        raise InstallError(
            f"cannot read k2's wheel pages at {index} ({getattr(error, 'reason', error)})"
        ) from None
    if wheel is None:
        needs = f"CUDA {newest_cuda} or older" if newest_cuda else "a CPU"
        raise InstallError(f"{index} has no k2 for Python {platform.python_version()} on {needs}")
    environment.create()
    environment.install("--no-deps", "--index-url", torch_index(wheel.cuda), f"torch=={wheel.torch}")
    environment.install("--no-deps", wheel.url)


def from_pypi(environment: Environment, cuda: str) -> None:
    """Installs torch 1.13.1 and k2 1.23.4 from PyPI."""
    digest = PYPI_K2_HASHES.get((sys.version_info.major, sys.version_info.minor))
    if digest is None or (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise InstallError("PyPI has k2 only for Python 3.10 and 3.11 on Linux x86-64")
    capability = ask_nvidia_smi(r"(\d+\.\d+)", "--query-gpu=compute_cap", "--format=csv,noheader")
    if cuda != "cpu" and numbers(capability) >= (9,):
        raise InstallError("PyPI's k2 needs torch 1.13.1, which is too old for this GPU")
    environment.create()
    environment.install("--no-deps", "torch==1.13.1")
    requirement = environment.folder / "k2-requirement.txt"
    requirement.write_text(f"k2==1.23.4 --hash=sha256:{digest}\n", encoding="utf-8")
    environment.install("--no-deps", "--requirement", str(requirement))


def without_k2(environment: Environment, cuda: str) -> None:
    """Installs a current torch, and no k2."""
    environment.create()
    if cuda:
        environment.install("--no-deps", "--index-url", torch_index(None if cuda == "cpu" else cuda), "torch")
    else:
        environment.install("--no-deps", f"torch=={TESTED_TORCH}")


SOURCES: dict[str, Callable[[Environment, str], None]] = {
    "index": from_index,
    "pypi": from_pypi,
    "none": without_k2,
}


def add_ballast(environment: Environment, source: str) -> str:
    """Installs Ballast beside the torch that is there, and returns the versions that then import."""
    ask = [str(environment.python), "-I", "-c"]
    version = "from importlib.metadata import version; "
    torch = subprocess.run(
        [*ask, version + "print(version('torch'))"], capture_output=True, text=True
    ).stdout.strip()
    keep = [f"torch=={torch}", *(["numpy<2"] if numbers(torch) < (2, 3) else [])]
    k2_needs = [] if source == "none" else ["graphviz"]
    environment.install("--editable", f"{ROOT}[demo,english,export,nanopore,test]", *keep, *k2_needs)
    check = "import torch" if source == "none" else f"{version}import torch, k2; print('k2', version('k2'))"
    result = subprocess.run([*ask, check], capture_output=True, text=True)
    if result.returncode:
        raise InstallError(
            f"what was installed does not import ({' '.join(result.stderr.splitlines()[-2:])})"
        )
    return f"torch {torch} and {result.stdout.strip() or 'no k2, so training uses the CTC loss of torch'}"


def build(environment: Environment, wanted: str, cuda: str) -> tuple[str, str]:
    """Builds the environment from the first source that works, and returns that source and the versions.

    If none works, the earlier environment is put back.
    """
    earlier = environment.folder.with_name(f"{environment.folder.name}.earlier")
    if environment.read_state():
        shutil.rmtree(earlier, ignore_errors=True)
        environment.folder.rename(earlier)
    say(f"building {environment.folder}; this downloads up to a few GB, once")
    *hopefuls, last = SOURCES if wanted == "auto" else [wanted]
    for source in [*hopefuls, last]:
        try:
            SOURCES[source](environment, cuda)
            versions = add_ballast(environment, source)
            break
        except InstallError as error:
            if source != last:
                say(f"passing over BALLAST_K2={source}: {error}")
                continue
            shutil.rmtree(environment.folder, ignore_errors=True)
            if earlier.exists():
                earlier.rename(environment.folder)
            raise InstallError(f"{error}; mend that, or choose another BALLAST_K2") from None
    shutil.rmtree(earlier, ignore_errors=True)
    return source, versions


def install(environment: Environment, rebuild: bool) -> None:
    """Builds or updates the environment, or does nothing if it is up to date."""
    wanted, cuda = os.environ.get("BALLAST_K2", ""), os.environ.get("BALLAST_CUDA", "")
    if wanted not in ("", "auto", *SOURCES):
        raise InstallError(f"BALLAST_K2={wanted} is unknown; choose from auto, {', '.join(SOURCES)}")
    if not re.fullmatch(r"|cpu|\d+\.\d+", cuda):
        raise InstallError(f"BALLAST_CUDA={cuda} is unknown; give a version such as 12.8, or cpu")
    folder = environment.folder
    if folder.exists() and not (folder / STATE_FILE).exists() and any(folder.iterdir()):
        raise InstallError(f"{folder} was not built by this script, so it is left alone; move it away first")

    old = environment.read_state()
    cuda = cuda or old.get("cuda", "")
    # A virtual environment cannot be moved, and this one points at the clone.
    state = {"cuda": cuda, "folder": str(folder), "root": str(ROOT)}
    needs = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if rebuild or not state.items() <= old.items() or wanted not in ("", "auto", old["source"]):
        source, versions = build(environment, wanted or "auto", cuda)
    elif old["needs"] != needs:
        source, versions = old["source"], add_ballast(environment, old["source"])
    else:
        return
    environment.write_state(state | {"source": source, "needs": needs})
    say(f"installed {versions} (BALLAST_K2={source})")


def main() -> None:
    parser = argparse.ArgumentParser(
        "install.sh", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--venv", type=Path, default=ROOT / "tools" / "venv", help="default: tools/venv")
    parser.add_argument("--rebuild", action="store_true", help="start afresh, and choose torch and k2 again")
    args = parser.parse_args()
    folder = args.venv.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # two recipes started together wait for one installation
            install(Environment(folder), args.rebuild)
    except (InstallError, OSError) as error:
        say(f"{error}.")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
