"""Builds a virtual environment with Ballast, torch and the k2 that matches it.

It is quick when nothing has changed, and keeps its earlier choices unless these variables say otherwise:

  BALLAST_K2           index  the newest torch that has a k2 on k2's own wheel pages
                       pypi   torch 1.13.1 and k2 1.23.4: Linux x86-64, Python 3.10 or 3.11, pre-Hopper GPUs
                       none   a current torch, and torch's CTC loss
                       auto   the first of these that works (the default)
  BALLAST_CUDA         the CUDA version of the GPU nodes, such as 12.8, or cpu (default: ask nvidia-smi)
  BALLAST_CUDA_ARCH    their compute capabilities, such as 9.0 or 7.0,8.0 (default: ask nvidia-smi)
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

from gpus import GpuError, Gpus, find_gpus, numbers

from k2_wheels import NEWEST_TORCH, find_wheel

ROOT = Path(__file__).resolve().parents[1]
STATE_FILE = "ballast-install.json"
PYPI_CUDA = "13.0"  # that of the newest torch on PyPI
# Those of torch's indexes that between them serve all GPUs, the one with the newest torch first.
TORCH_CUDAS = (PYPI_CUDA, "12.6", "12.8", "11.8")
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
        # What the user has said of the GPUs, now or at the last installation.
        old, now = self.read_state(), {"cuda": "BALLAST_CUDA", "cuda_arch": "BALLAST_CUDA_ARCH"}
        self.wishes = {key: os.environ.get(name) or old.get(key, "") for key, name in now.items()}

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


def torch_index(cuda: str | None) -> str:
    """Returns the URL of torch's wheel index for a CUDA version, or for the CPU if that is None."""
    root = os.environ.get("BALLAST_TORCH_INDEX", "https://download.pytorch.org/whl").rstrip("/")
    return f"{root}/{'cu' + cuda.replace('.', '') if cuda else 'cpu'}"


# Each source makes the environment and installs torch and k2 alone. Their dependencies come with Ballast's,
# from the usual index. `gpus` is None for a CPU.


def from_index(environment: Environment, gpus: Gpus | None) -> None:
    """Installs the newest torch that has a k2 on k2's wheel pages, and that k2."""
    index = os.environ.get("BALLAST_K2_INDEX", "https://k2-fsa.github.io/k2")
    try:
        wheel = find_wheel(index, gpus)
    except (OSError, HTTPException, ValueError) as error:
        raise InstallError(
            f"cannot read k2's wheel pages at {index} ({getattr(error, 'reason', error)})"
        ) from None
    if wheel is None:
        system = " ".join(filter(None, [platform.machine(), *platform.libc_ver()]))
        raise InstallError(
            f"{index} has no k2 for Python {platform.python_version()} on {system}, for {gpus or 'a CPU'}"
        )
    environment.create()
    environment.install("--no-deps", "--index-url", torch_index(wheel.cuda), f"torch=={wheel.torch}")
    environment.install("--no-deps", wheel.url)


def from_pypi(environment: Environment, gpus: Gpus | None) -> None:
    """Installs torch 1.13.1 and k2 1.23.4 from PyPI."""
    digest = PYPI_K2_HASHES.get((sys.version_info.major, sys.version_info.minor))
    if digest is None or (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise InstallError("PyPI has k2 only for Python 3.10 and 3.11 on Linux x86-64")
    if gpus and not gpus.can_run("11.7"):
        raise InstallError(f"PyPI's k2 needs torch 1.13.1, which cannot run on {gpus}")
    if gpus and not gpus.architectures and os.environ.get("BALLAST_K2") != "pypi":
        raise InstallError("PyPI's k2 runs only on GPUs before Hopper, and BALLAST_CUDA_ARCH is not set")
    environment.create()
    environment.install("--no-deps", "torch==1.13.1")
    requirement = environment.folder / "k2-requirement.txt"
    requirement.write_text(f"k2==1.23.4 --hash=sha256:{digest}\n", encoding="utf-8")
    environment.install("--no-deps", "--requirement", str(requirement))


def without_k2(environment: Environment, gpus: Gpus | None) -> None:
    """Installs the newest torch that suits the machine, and no k2."""
    cuda = torch_cuda(gpus) if gpus else None
    is_on_pypi = cuda == PYPI_CUDA and "BALLAST_TORCH_INDEX" not in os.environ
    has_no_wish = not gpus and not environment.wishes["cuda"]
    index = [] if is_on_pypi or has_no_wish else ["--index-url", torch_index(cuda)]
    environment.create()
    # PyPI's older releases are for other versions of CUDA.
    environment.install("--no-deps", *index, f"torch{'==' if is_on_pypi else '<='}{NEWEST_TORCH}")


def torch_cuda(gpus: Gpus) -> str:
    """Returns the CUDA version of the index whose torch is the newest that these GPUs can run."""
    if not (usable := [cuda for cuda in TORCH_CUDAS if gpus.can_run(cuda)]):
        raise InstallError(f"no torch up to {NEWEST_TORCH} runs on {gpus}")
    return usable[0]


SOURCES: dict[str, Callable[[Environment, Gpus | None], None]] = {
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
    keep = [f"torch=={torch}", *(["numpy<2", "pyarrow<26"] if numbers(torch) < (2, 3) else [])]
    k2_needs = [] if source == "none" else ["graphviz"]
    keep += ["transformers==4.47.1"] if numbers(torch) < (2, 6) else []  # the last that runs on torch 1.13
    extras = "demo,english,export,media,nanopore,pretrained,test"
    environment.install("--editable", f"{ROOT}[{extras}]", *keep, *k2_needs)
    check = "import torch" if source == "none" else f"{version}import torch, k2; print('k2', version('k2'))"
    result = subprocess.run([*ask, check], capture_output=True, text=True)
    if result.returncode:
        raise InstallError(
            f"what was installed does not import ({' '.join(result.stderr.splitlines()[-2:])})"
        )
    return f"torch {torch} and {result.stdout.strip() or 'no k2, so training uses the CTC loss of torch'}"


def build(environment: Environment, wanted: str) -> tuple[str, str]:
    """Builds the environment from the first source that works, and returns that source and the versions.

    If none works, the earlier environment is put back.
    """
    gpus = find_gpus(environment.wishes["cuda"], environment.wishes["cuda_arch"])
    earlier = environment.folder.with_name(f"{environment.folder.name}.earlier")
    if environment.read_state():
        shutil.rmtree(earlier, ignore_errors=True)
        environment.folder.rename(earlier)
    say(f"building {environment.folder}; this downloads up to a few GB, once")
    if gpus:
        say(f"it is for {gpus}" + ("" if gpus.architectures else "; set BALLAST_CUDA_ARCH to say which"))
    elif not environment.wishes["cuda"]:
        say("it is for a CPU, as no GPU is in sight; on a login node, set BALLAST_CUDA and BALLAST_CUDA_ARCH")
    *hopefuls, last = SOURCES if wanted == "auto" else [wanted]
    for source in [*hopefuls, last]:
        try:
            SOURCES[source](environment, gpus)
            versions = add_ballast(environment, source)
            break
        except InstallError as error:
            if source != last:
                say(f"passing over BALLAST_K2={source}: {error}")
                continue
            shutil.rmtree(environment.folder, ignore_errors=True)
            if earlier.exists():
                earlier.rename(environment.folder)
            other = ", or BALLAST_CUDA=cpu" if gpus else ""
            raise InstallError(f"{error}; mend that, or choose another BALLAST_K2{other}") from None
    shutil.rmtree(earlier, ignore_errors=True)
    return source, versions


def install(environment: Environment, rebuild: bool) -> None:
    """Builds or updates the environment, or does nothing if it is up to date."""
    wanted = os.environ.get("BALLAST_K2", "")
    cuda, arch = environment.wishes["cuda"], environment.wishes["cuda_arch"]
    if wanted not in ("", "auto", *SOURCES):
        raise InstallError(f"BALLAST_K2={wanted} is unknown; choose from auto, {', '.join(SOURCES)}")
    if not re.fullmatch(r"|cpu|\d+\.\d+", cuda):
        raise InstallError(f"BALLAST_CUDA={cuda} is unknown; give a version such as 12.8, or cpu")
    if not re.fullmatch(r"(\d+\.\d[,; ]*)*", arch):
        raise InstallError(f"BALLAST_CUDA_ARCH={arch} is unknown; give compute capabilities such as 7.0,9.0")
    folder = environment.folder
    if folder.exists() and not (folder / STATE_FILE).exists() and any(folder.iterdir()):
        raise InstallError(f"{folder} was not built by this script, so it is left alone; move it away first")

    old = {"cuda_arch": ""} | environment.read_state()  # which earlier releases did not record
    # A virtual environment cannot be moved, and this one points at the clone.
    state = environment.wishes | {"folder": str(folder), "root": str(ROOT)}
    needs = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if rebuild or not state.items() <= old.items() or wanted not in ("", "auto", old["source"]):
        source, versions = build(environment, wanted or "auto")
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
    except (InstallError, GpuError, OSError) as error:
        say(f"{error}.")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
