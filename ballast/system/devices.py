"""Chooses a device and its precision, and moves tensors there without stalling it."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ballast.errors import InputError
from ballast.system import allocation, compat
from ballast.system.installed import k2_fix_command, k2_is_installed

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Beyond this, threads spend longer waiting for each other than computing on speech-sized batches.
_MAX_THREADS = 8


def pick_device(name: str = "auto", worker: int = 0) -> torch.device:
    """Returns the device of a worker, for the `name` auto, cpu or cuda.

    Workers take the GPUs in turn, and share them if there are too few.
    """
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"torch {torch.__version__} sees no GPU here; set train.device=auto or cpu.")
    return torch.device("cuda", worker % torch.cuda.device_count())


def training_device(name: str, worker: int = 0) -> torch.device:
    """Returns a training worker's device. A job that was given a GPU must see one, unless `name` is cpu."""
    if name != "cpu" and not torch.cuda.is_available() and (grant := allocation.gpu_grant()):
        build = f"for CUDA {torch.version.cuda}, which the driver must support"
        raise InputError(
            f"this job was given a GPU ({grant}), but torch {torch.__version__} sees none; it was built "
            f"{build if torch.version.cuda else 'without CUDA'}. Install one for this node "
            "(BALLAST_CUDA in docs/install.md), or set train.device=cpu."
        )
    device = pick_device(name, worker)
    if device.type == "cuda":
        compat.avoid_cudnn_attention()
    return device


def decoding_device(name: str, job: int = 0) -> torch.device:
    """Returns the device of a decoding job, which on a cluster takes no GPU that it did not ask for."""
    return pick_device("cpu") if allocation.was_given_no_gpu() else pick_device(name, job)


def import_k2(device: torch.device) -> ModuleType:
    """Imports k2, or raises `InputError` with the fix if it is missing or does not suit torch or `device`."""
    if not k2_is_installed():
        raise InputError(f"k2 is not installed; set criterion.backend=torch, or run: {k2_fix_command()}")
    try:
        k2 = importlib.import_module("k2")
    except (ImportError, OSError) as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"k2 does not match torch {torch.__version__} ({cause}); run: {k2_fix_command()}"
        ) from None
    if device.type == "cuda" and not k2.with_cuda:
        raise InputError(f"this k2 was built without CUDA; set train.device=cpu, or run: {k2_fix_command()}")
    return k2


def share_cores(processes: int) -> None:
    """Gives this process its part of the cores, unless the user has set OMP_NUM_THREADS."""
    if "OMP_NUM_THREADS" not in os.environ:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        # Not every cluster confines a job to the cores that it was given.
        cores = min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))
        torch.set_num_threads(min(_MAX_THREADS, max(1, cores // processes)))


def flush_denormals() -> None:
    """Has the CPU take numbers below 1e-38 as zero, in this thread and in those that it starts later.

    A model that has grown sure of itself has many such gradients, and each is slow to compute with.
    """
    torch.set_flush_denormal(True)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies a tensor to `device` without blocking the host.

    It is pinned first, as a copy from memory that is not pinned would stall the host until the GPU is idle.
    """
    return pinned(tensor, device).to(device, non_blocking=device.type == "cuda")


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Returns a host tensor in pinned memory if `device` is a GPU, and otherwise the tensor unchanged."""
    if device.type != "cuda" or tensor.is_cuda:
        return tensor
    with torch.cuda.device(device):  # or a new thread would start CUDA on the first GPU
        return tensor.pin_memory()


def synchronise(device: torch.device) -> None:
    """Waits until a GPU has done what this thread has asked of it."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def seed_generators(device: torch.device, seed: int) -> None:
    """Seeds torch's CPU generator, and that of the current GPU if `device` is a GPU."""
    # torch.manual_seed would also queue a call for every GPU, on every step, even if none is ever used.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def best_precision(device: torch.device) -> str:
    """Returns bf16 for a GPU that has it in hardware, and otherwise fp32.

    Before Ampere, GPUs only emulate bf16, and so do most CPUs.
    """
    return "bf16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"


def choose_precision(wanted: str, device: torch.device) -> str:
    """Returns `wanted`, or for auto the best that the device has."""
    return best_precision(device) if wanted == "auto" else wanted


def check_precision(device: torch.device, precision: str) -> None:
    """Raises `InputError` if this device or this torch cannot compute in `precision`."""
    if precision == "fp16" and device.type == "cpu" and not compat.HAS_CPU_FP16:
        raise InputError(f"torch {torch.__version__} has no fp16 on a CPU; set train.precision=bf16 or fp32.")
    if precision == "bf16" and device.type == "cuda" and best_precision(device) != "bf16":
        raise InputError("this GPU can only emulate bf16; set train.precision=fp16 or fp32.")


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """Runs the forward pass in `precision`. The weights stay fp32."""
    if precision == "fp32":
        return nullcontext()
    return torch.autocast(device.type, dtype=_HALF_TYPES[precision])


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Suspends `autocast`."""
    return torch.autocast(device.type, enabled=False)


@torch.no_grad()
def norms(tensors: Sequence[Tensor]) -> Tensor:
    """Returns each tensor's L2 norm, in fp32, on the first one's device. On a GPU it takes few kernels."""
    device = tensors[0].device
    plain = [t if t.dtype == torch.float32 and not t.is_sparse else _as_plain(t) for t in tensors]
    return torch.stack([n if n.device == device else n.to(device) for n in torch._foreach_norm(plain)])


def _as_plain(tensor: Tensor) -> Tensor:
    dense = tensor.coalesce().values() if tensor.is_sparse else tensor
    return (dense.abs() if dense.is_complex() else dense).float()
