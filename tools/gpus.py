"""The GPUs that an installation is for, and which CUDA builds of torch can run on them."""

import re
import shutil
import subprocess
from dataclasses import dataclass

Version = tuple[int, ...]

# The oldest and newest major architecture in torch's builds, by the first CUDA version that has them so.
# Some releases for CUDA 12.8 and 12.9 also have Volta, but every release has that in its build for 12.6.
_ARCHITECTURES = {(12, 8): ((7, 5), 12), (11, 8): ((5, 0), 9), (11, 0): ((3, 7), 8)}
_NO_GPU_STATUSES = (6, 9)  # of nvidia-smi: it found no device, or no driver is loaded


class GpuError(Exception):
    """The GPUs cannot be told. Its message gives the reason in a sentence."""


def numbers(version: str | None) -> Version:
    """Returns the numbers in a version, as a tuple that can be compared."""
    return tuple(int(part) for part in re.findall(r"\d+", version or ""))


@dataclass(frozen=True)
class Gpus:
    """The newest CUDA of their driver, and their compute capabilities if those are known."""

    cuda: str
    architectures: tuple[str, ...] = ()

    def __str__(self) -> str:
        kinds = f"compute capability {' and '.join(self.architectures)}" if self.architectures else "GPUs"
        return f"{kinds} with a driver for CUDA {self.cuda}"

    def can_run(self, build: str) -> bool:
        """Returns whether they can run a torch that was built for that version of CUDA.

        A driver also runs the later builds of its own major version.
        """
        spans = [span for first, span in _ARCHITECTURES.items() if numbers(build) >= first]
        if not spans or numbers(build)[0] > numbers(self.cuda)[0]:
            return False
        oldest, newest = spans[0]
        return all(oldest <= numbers(each) and numbers(each)[0] <= newest for each in self.architectures)


def find_gpus(cuda: str, architectures: str) -> Gpus | None:
    """Returns the GPUs to install for, or None for a CPU.

    The arguments are BALLAST_CUDA and BALLAST_CUDA_ARCH. What they leave open is asked of nvidia-smi.
    """
    if cuda == "cpu":
        return None
    stated = _listed(architectures)
    if cuda and stated:
        return Gpus(cuda, stated)
    banner = _ask_nvidia_smi()
    if banner is None:
        if stated:
            raise GpuError("BALLAST_CUDA_ARCH needs BALLAST_CUDA too; nvidia-smi shows it on a GPU node")
        return Gpus(cuda) if cuda else None
    # Drivers from 610 on call it the "CUDA UMD Version".
    cuda = cuda or next(iter(re.findall(r"CUDA (?:UMD )?Version *: *(\d+\.\d+)", banner)), "")
    if not cuda:
        raise GpuError("nvidia-smi shows no CUDA version; set BALLAST_CUDA to that, or to cpu")
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]  # which old drivers lack
    return Gpus(cuda, stated or _listed(subprocess.run(query, capture_output=True, text=True).stdout))


def _listed(text: str) -> tuple[str, ...]:
    return tuple(sorted(set(re.findall(r"\d+\.\d+", text)), key=numbers))


def _ask_nvidia_smi() -> str | None:
    """Returns what nvidia-smi prints, or None if this machine has no GPU."""
    if shutil.which("nvidia-smi") is None:
        return None
    done = subprocess.run(["nvidia-smi"], capture_output=True, text=True)
    if done.returncode in _NO_GPU_STATUSES:
        return None
    if done.returncode:
        reason = " ".join((done.stdout + done.stderr).split())
        raise GpuError(f"nvidia-smi fails ({reason}); mend the driver, or set BALLAST_CUDA")
    return done.stdout
