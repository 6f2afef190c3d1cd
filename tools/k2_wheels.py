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

from gpus import Gpus, Version, numbers

NEWEST_TORCH = "2.13.0"  # that the tests have run on; pyproject.toml has the same bound
_OLDEST_TORCH = (1, 13, 1)
_OLD_TAGS = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}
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


def find_wheel(index: str, gpus: Gpus | None) -> Wheel | None:
    """Returns the k2 wheel for the newest torch that suits this machine, or None if there is none.

    Without `gpus` it is a CPU build.
    """
    page_url = f"{index.rstrip('/')}/{'cuda' if gpus else 'cpu'}.html"
    with urlopen(page_url, timeout=20) as response:
        page = response.read().decode()
    wheels = []
    for link in re.findall(r"""href=["']([^"']+)["']""", page):
        url = urljoin(page_url, html.unescape(link))
        name = _FILE_NAME.fullmatch(unquote(urlsplit(url).path).rpartition("/")[2])
        if name and _fits_machine(name) and _is_supported(numbers(name["torch"])):
            wheels.append(Wheel(url, name["k2"], name["torch"], name["cuda"]))
    usable = [w for w in wheels if (w.cuda and gpus.can_run(w.cuda) if gpus else not w.cuda)]

    def merit(wheel: Wheel) -> tuple[bool, Version, Version, Version]:
        # A driver that is older than the build cannot compile its PTX, so such a build is the last resort.
        is_within_driver = not gpus or numbers(wheel.cuda) <= numbers(gpus.cuda)
        return is_within_driver, numbers(wheel.torch), numbers(wheel.cuda), numbers(wheel.k2)

    return max(usable, key=merit, default=None)


def _is_supported(torch: Version) -> bool:
    return torch >= _OLDEST_TORCH and torch[:2] <= numbers(NEWEST_TORCH)[:2]


def _fits_machine(name: re.Match[str]) -> bool:
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    return name["python"] == name["abi"] == python and any(map(_fits_platform, name["platform"].split(".")))


def _fits_platform(tag: str) -> bool:
    system = "macosx" if sys.platform == "darwin" else sys.platform
    family, _, rest = tag.partition("_")
    glibc = re.match(r"manylinux_\d+_\d+", f"{_OLD_TAGS.get(family, family)}_{rest}")
    return (
        system in family
        and tag.endswith((platform.machine(), "universal2"))
        and (not glibc or numbers(glibc[0]) <= numbers(platform.libc_ver()[1]))
    )
