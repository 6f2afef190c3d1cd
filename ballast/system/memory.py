"""Tunes how a process holds memory, and recognises a lack of it."""

import ctypes
import os
import platform

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_SURE_SIGNS = ("out of memory", "can't allocate memory", "alloc_failed", "allocation_failed", "bad_alloc")
_UNSURE_SIGNS = ("unable to find an engine", "unable to find a valid cudnn algorithm")


def keep_freed_memory() -> None:
    """Tells glibc's allocator to keep freed memory for reuse.

    By default it returns large blocks to the system at once, so every step would fault its tensors in again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def return_freed_memory() -> None:
    """Hands what glibc's allocator has kept back to the system, before blocks too large to reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cache_few_kernels() -> None:
    """Shrinks oneDNN's kernel cache. Call it before the first convolution on a CPU.

    By default oneDNN keeps 1,024 kernels, each for one shape. Shapes of batches seldom recur, and as so large
    a cache turns over it fragments the heap ever more.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")


def is_out_of_memory(error: Exception, is_likely: bool = False) -> bool:
    """Returns whether an exception means that the host or the GPU ran out of memory.

    Only torch's CUDA allocator has an exception class for it. The CPU allocator, cuDNN, cuBLAS and k2 are
    recognised by their messages. Some of cuDNN's have other causes too, and count only if `is_likely`.
    """
    signs = _SURE_SIGNS + _UNSURE_SIGNS if is_likely else _SURE_SIGNS
    is_named = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
    return is_named or any(sign in str(error).lower() for sign in signs)


def release_memory(device: torch.device) -> None:
    """Hands the blocks that torch has cached back to the GPU. On a CPU it does nothing."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
