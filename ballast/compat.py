"""The only module that knows which torch and k2 are installed, and what they can do on this machine."""

import ctypes
import importlib
import importlib.util
import os
import platform
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import ballast
from ballast.errors import InputError
from ballast.signals import STOP_SIGNALS

TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
# What torch imports only once training starts, where it has them.
LATE_IMPORTS = ("torch._dynamo", "torch.utils.tensorboard")
_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Beyond this, threads spend longer waiting for each other than computing on speech-sized batches.
_MAX_THREADS = 8
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def _let_mkl_use_avx2() -> None:
    """The MKL in torch 1.13 multiplies matrices four times as slowly on AMD, unless told what it can use."""
    if TORCH_VERSION < (2, 0) and sys.platform == "linux":
        with Path("/proc/cpuinfo").open() as lines:
            first_core = "".join(takewhile(str.strip, lines)).split()
        if "AuthenticAMD" in first_core and "avx2" in first_core:
            os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")


_let_mkl_use_avx2()  # MKL reads this once, in its first call


def k2_is_installed() -> bool:
    spec = importlib.util.find_spec("k2")
    return spec is not None and spec.origin is not None  # a bare folder named k2 has no origin


def versions() -> dict[str, str]:
    found = {
        "Ballast": ballast.__version__,
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
    }
    for name in ("k2", "lhotse", "sentencepiece"):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def k2_fix_command() -> str:
    """The shell command that installs a k2 which fits this environment."""
    installer = Path(__file__).parents[1] / "tools" / "install.sh"
    if Path(sys.prefix).resolve() == (installer.parent / "venv").resolve():
        return f"BALLAST_K2=auto {shlex.quote(str(installer))} --rebuild"
    python = shlex.quote(sys.executable)
    return f"{python} -m pip install k2utils && {python} -m k2utils install k2"


def import_k2(device: torch.device) -> ModuleType:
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


def pick_device(name: str = "auto", worker: int = 0) -> torch.device:
    """Workers take the GPUs in turn, and share them if there are too few."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"torch {torch.__version__} sees no GPU here; set train.device=auto or cpu.")
    return torch.device("cuda", worker % torch.cuda.device_count())


def share_cores(processes: int) -> None:
    """Gives this process its part of the cores, unless the user has set OMP_NUM_THREADS."""
    if "OMP_NUM_THREADS" not in os.environ:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        # Not every cluster confines a job to the cores that it was given.
        cores = min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))
        torch.set_num_threads(min(_MAX_THREADS, max(1, cores // processes)))


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system at once, so every step would fault its tensors in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def cache_few_kernels() -> None:
    """Call before the first convolution on a CPU. oneDNN keeps 1,024 kernels, each for one shape.

    Shapes of batches seldom recur, and as so large a cache turns over it leaves ever more holes in the heap.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting: a copy from memory that is not pinned would stall the host until the GPU is idle."""
    return pinned(tensor, device).to(device, non_blocking=device.type == "cuda")


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda" or tensor.is_cuda:
        return tensor
    with torch.cuda.device(device):  # or a new thread would start CUDA on the first GPU
        return tensor.pin_memory()


@contextmanager
def launcher_signals(on_signal: Callable[[], None]) -> Iterator[None]:
    """Replaces the elastic launcher's signal handler, with which a second Ctrl-C would cut a save short.

    The launcher has no setting for this, and in torch 1.13 it cannot be kept from installing its handler.
    """
    api: Any = importlib.import_module("torch.distributed.elastic.multiprocessing.api")
    theirs = api._terminate_process_handler
    numbers = (*STOP_SIGNALS, signal.SIGHUP, signal.SIGQUIT)

    def ours(number: int, _frame: object) -> None:
        if before[signal.Signals(number)] is not signal.SIG_IGN:  # as SIGHUP is under nohup
            on_signal()

    api._terminate_process_handler = ours
    before = {number: signal.signal(number, ours) for number in numbers}
    try:
        yield
    finally:
        api._terminate_process_handler = theirs
        for number, handler in before.items():
            signal.signal(number, handler)


def seed_generators(device: torch.device, seed: int) -> None:
    # torch.manual_seed would also queue a call for every GPU, on every step, even if none is ever used.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def best_precision(device: torch.device) -> str:
    """Before Ampere, GPUs only emulate bf16, and so do most CPUs."""
    return "bf16" if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"


def check_precision(device: torch.device, precision: str) -> None:
    if precision == "fp16" and device.type == "cpu" and TORCH_VERSION < (2, 3):
        raise InputError(f"torch {torch.__version__} has no fp16 on a CPU; set train.precision=bf16 or fp32.")
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported():
        raise InputError("this GPU has no bf16; set train.precision=fp16 or fp32.")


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
    """The L2 norm of each, in fp32, on the first one's device. On a GPU it takes few kernels."""
    device = tensors[0].device
    plain = [t if t.dtype == torch.float32 and not t.is_sparse else _as_plain(t) for t in tensors]
    return torch.stack([n if n.device == device else n.to(device) for n in torch._foreach_norm(plain)])


def _as_plain(tensor: Tensor) -> Tensor:
    dense = tensor.coalesce().values() if tensor.is_sparse else tensor
    return (dense.abs() if dense.is_complex() else dense).float()


@torch.no_grad()
def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    if TORCH_VERSION >= (2, 1) and targets:
        torch._foreach_copy_(list(targets), list(sources))
        return
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def fused_if_possible(weights: Sequence[Tensor]) -> dict[str, Any]:
    """Options for AdamW and SGD."""
    is_possible = TORCH_VERSION >= (2, 4) and all(weight.is_floating_point() for weight in weights)
    return {"fused": True} if is_possible else {}


def can_step_conditionally(optimizer: torch.optim.Optimizer, device: torch.device) -> bool:
    """As torch's fused optimizers can, for the sake of its GradScaler."""
    is_fused = all(group.get("fused") for group in optimizer.param_groups)
    is_offered = getattr(optimizer, "_step_supports_amp_scaling", False)
    return TORCH_VERSION >= (2, 4) and is_fused and is_offered and device.type in ("cpu", "cuda")


def step_conditionally(optimizer: Any, divisor: Tensor, skip: Tensor) -> None:
    """Steps along the gradients over `divisor`, unless `skip`. Both are scalars, and stay on the device."""
    optimizer.grad_scale, optimizer.found_inf = divisor.float(), skip.float()
    try:
        optimizer.step()
    finally:
        del optimizer.grad_scale, optimizer.found_inf


def compile_per_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    if TORCH_VERSION < (2, 4):
        raise InputError(
            f"train.compile needs torch 2.4 or newer, and this is {torch.__version__}; unset it."
        )
    return torch.compile(function, dynamic=False)


def is_out_of_memory(error: Exception) -> bool:
    """Only torch's CUDA allocator has a class for it. The CPU's, cuDNN, cuBLAS and k2 say it in words."""
    signs = ("out of memory", "can't allocate memory", "alloc_failed", "bad_alloc")
    is_named = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
    return is_named or any(sign in str(error).lower() for sign in signs)


def release_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()


def run_lstm(lstm: torch.nn.RNNBase, frames: Tensor) -> Tensor:
    """On a CPU, half-precision LSTMs exist only for some torch versions and processors, so use fp32."""
    if frames.is_cuda:
        return lstm(frames)[0]
    with full_precision(frames.device):
        return lstm(frames.float())[0]


def attention(query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
    """query, key, value: (B, heads, T, D). visible: (B, 1, 1, T), true for keys that are not padding."""
    if TORCH_VERSION >= (2, 0):
        return F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
    scores = (query * query.size(-1) ** -0.5) @ key.transpose(-2, -1)  # (B, heads, T, T)
    return scores.float().masked_fill(~visible, -torch.inf).softmax(-1).to(value.dtype) @ value


def export_onnx(model: torch.nn.Module, inputs: tuple[Tensor, ...], path: Path, **settings: Any) -> None:
    """By tracing, which every supported torch can do."""
    tracing: dict[str, Any] = {"dynamo": False} if TORCH_VERSION >= (2, 5) else {}
    torch.onnx.export(model, inputs, str(path), opset_version=17, **tracing, **settings)
