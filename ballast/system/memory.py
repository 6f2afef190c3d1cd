"""Tunes how a process holds memory, and recognises a lack of it."""

import ctypes
import os
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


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


def is_out_of_memory(error: Exception) -> bool:
    """Only torch's CUDA allocator has a class for it. The CPU's, cuDNN, cuBLAS and k2 say it in words."""
    signs = ("out of memory", "can't allocate memory", "alloc_failed", "bad_alloc")
    is_named = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
    return is_named or any(sign in str(error).lower() for sign in signs)


def release_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()
