"""Finds, on k2's wheel pages, the newest torch that has a k2 for this machine.

The pages come first and torch second, because the newest torch often has no k2 yet.
"""

import html
import platform
import re
import sys
from dataclasses import dataclass
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import urlopen

_OLDEST_TORCH = (1, 13, 1)
# k2-1.24.4.dev20250807+cuda12.8.torch2.8.0-cp311-cp311-manylinux_2_28_x86_64.whl
_FILE_NAME = re.compile(
    r"k2-(?P<k2>[\w.]+)\+(?:cpu|cuda(?P<cuda>\d+\.\d+))\.torch(?P<torch>\d+\.\d+\.\d+)"
    r"-(?P<python>\w+)-(?P<abi>\w+)-(?P<platform>[\w.]+)\.whl"
)


@dataclass(frozen=True)
class Wheel:
    """A k2 wheel, with the versions of torch and CUDA that it was built for. `cuda` is None for a CPU."""

    url: str
    k2: str
    torch: str
    cuda: str | None


def numbers(version: str | None) -> tuple[int, ...]:
    """Returns the numbers in a version, as a tuple that can be compared."""
    return tuple(int(part) for part in re.findall(r"\d+", version or ""))


def find_wheel(index: str, cuda: str | None) -> Wheel | None:
    """Returns the k2 wheel for the newest torch that suits this machine, or None if there is none.

    `cuda` is the newest CUDA that the GPUs' driver runs, or None for a CPU build.
    """
    page_url = f"{index.rstrip('/')}/{'cuda' if cuda else 'cpu'}.html"
    with urlopen(page_url, timeout=20) as response:
        page = response.read().decode()
    wheels = []
    for link in re.findall(r"""href=["']([^"']+)["']""", page):
        url = urljoin(page_url, html.unescape(link))
        name = _FILE_NAME.fullmatch(unquote(urlsplit(url).path).rpartition("/")[2])
        if name and _fits_machine(name) and numbers(name["torch"]) >= _OLDEST_TORCH:
            wheels.append(Wheel(url, name["k2"], name["torch"], name["cuda"]))
    usable = [w for w in wheels if bool(w.cuda) == bool(cuda) and numbers(w.cuda) <= numbers(cuda)]
    return max(usable, key=lambda w: (numbers(w.torch), numbers(w.cuda), numbers(w.k2)), default=None)


def _fits_machine(name: re.Match[str]) -> bool:
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    system = "macosx" if sys.platform == "darwin" else sys.platform
    return (
        name["python"] == name["abi"] == python
        and system in name["platform"]
        and name["platform"].endswith((platform.machine(), "universal2"))
    )
