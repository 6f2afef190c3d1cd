"""The only module that knows which version of torch is installed, and what that version can do."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ballast.errors import InputError
from ballast.system.processor import cpu_traits

TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
# What torch imports only once training starts, where it has them.
LATE_IMPORTS = ("torch._dynamo", "torch.utils.tensorboard")
HAS_FUSED_ATTENTION = TORCH_VERSION >= (2, 0)
HAS_CPU_FP16 = TORCH_VERSION >= (2, 3)
LOADS_PICKLES_SAFELY = TORCH_VERSION >= (2, 6)  # before, weights_only could be evaded (CVE-2025-32434)
TRANSFORMERS = "transformers>=4.57,<6" if TORCH_VERSION >= (2, 6) else "transformers==4.47.1"


def _let_mkl_use_avx2() -> None:
    """Tells the MKL in torch 1.13 to use AVX2 on AMD processors that have it.

    Otherwise it multiplies matrices four times as slowly there.
    """
    if TORCH_VERSION < (2, 0) and {"AuthenticAMD", "avx2"} <= cpu_traits():
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")


_let_mkl_use_avx2()  # MKL reads this once, in its first call


@torch.no_grad()
def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copies each source into its target in place, in one call where torch can."""
    if TORCH_VERSION >= (2, 1) and targets:
        torch._foreach_copy_(list(targets), list(sources))
        return
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def fused_if_possible(groups: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the options that make AdamW or SGD fused for these parameter groups, where torch can."""
    weights = [weight for group in groups for weight in group["params"]]
    is_possible = TORCH_VERSION >= (2, 4) and all(weight.is_floating_point() for weight in weights)
    return {"fused": True} if is_possible else {}


def can_step_conditionally(optimizer: torch.optim.Optimizer, device: torch.device) -> bool:
    """Returns whether `step_conditionally` works for this optimizer on this device.

    It relies on the support that torch's fused optimizers have for GradScaler.
    """
    is_fused = all(group.get("fused") for group in optimizer.param_groups)
    is_offered = getattr(optimizer, "_step_supports_amp_scaling", False)
    return TORCH_VERSION >= (2, 4) and is_fused and is_offered and device.type in ("cpu", "cuda")


def step_conditionally(optimizer: Any, divisor: Tensor, skip: Tensor) -> None:
    """Takes an optimizer step with the gradients divided by `divisor`, unless `skip` is true.

    Both are scalars, and stay on the device.
    """
    optimizer.grad_scale, optimizer.found_inf = divisor.float(), skip.float()
    try:
        optimizer.step()
    finally:
        del optimizer.grad_scale, optimizer.found_inf


@contextmanager
def without_communication(ddp: torch.nn.parallel.DistributedDataParallel) -> Iterator[None]:
    """Keeps the passes within the block from sending gradients or buffers to other ranks."""
    # `no_sync` alone would send the buffers in the first pass, and from torch 2 a static graph's gradients.
    ddp.require_forward_param_sync, is_static, ddp.static_graph = False, ddp.static_graph, False
    try:
        with ddp.no_sync():
            yield
    finally:
        ddp.static_graph = is_static


def avoid_cudnn_attention() -> None:
    """Keeps attention from cuDNN, which new GPUs prefer, but which plans for a second for each new shape."""
    if TORCH_VERSION >= (2, 3):
        torch.backends.cuda.enable_cudnn_sdp(False)


def compile_per_shape(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` compiled by `torch.compile`, separately for each shape of its inputs."""
    if TORCH_VERSION < (2, 4):
        raise InputError(
            f"train.compile needs torch 2.4 or newer, and this is {torch.__version__}; unset it."
        )
    return torch.compile(function, dynamic=False)


def stand_in_for_broken_fsdp() -> None:
    """Lets `transformers` ask whether a model is sharded, which torch 1.13 cannot answer on Python 3.11.

    There `torch.distributed.fsdp` fails to import. No model can be an instance of the class put in its place.
    """
    if TORCH_VERSION < (2, 0) and sys.version_info >= (3, 11):
        module = ModuleType("torch.distributed.fsdp")
        vars(module)["FullyShardedDataParallel"] = type("FullyShardedDataParallel", (), {})
        vars(torch.distributed)["fsdp"] = sys.modules[module.__name__] = module


def export_onnx(model: torch.nn.Module, inputs: tuple[Tensor, ...], path: Path, **settings: Any) -> None:
    """Exports a model to ONNX by tracing, which every supported torch can do."""
    tracing: dict[str, Any] = {"dynamo": False} if TORCH_VERSION >= (2, 5) else {}
    torch.onnx.export(model, inputs, str(path), opset_version=17, **tracing, **settings)
