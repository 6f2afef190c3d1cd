"""What the CPU is, and can do. It needs no torch."""

import sys
from itertools import takewhile
from pathlib import Path


def cpu_traits() -> set[str]:
    """Returns the words with which Linux describes the first core, such as its maker and its flags."""
    if sys.platform != "linux":
        return set()
    with Path("/proc/cpuinfo").open() as lines:
        return set("".join(takewhile(str.strip, lines)).split())


def cpu_has_bf16() -> bool:
    """Returns whether the CPU multiplies bf16 in hardware."""
    return "avx512_bf16" in cpu_traits()
