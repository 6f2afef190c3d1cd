"""What the installer chooses for real machines, given what nvidia-smi prints and k2's list of wheels."""

import platform
import sys

import pytest
from gpus import GpuError, Gpus, find_gpus
from install import InstallError, torch_cuda

from k2_wheels import NEWEST_TORCH, find_wheel
from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA wheels are for Linux")
PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"
OLD, NEW = "manylinux2014_{0}.manylinux_2_17_{0}", "manylinux_2_27_{0}.manylinux_2_28_{0}"
# Up to 2.7.1 these are on k2's page. The later ones are torch's own builds, and one that has not been tried.
BUILDS = {
    ("2.5.1", OLD): ["11.8", "12.1", "12.4"],
    ("2.6.0", OLD): ["11.8", "12.4"],
    ("2.7.1", NEW): ["11.8", "12.6", "12.8"],
    ("2.11.0", NEW): ["12.6", "12.8", "13.0"],
    ("2.13.0", NEW): ["12.6", "13.0", "13.2"],
    ("2.99.0", NEW): ["12.6", "13.0"],
}


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def write(banner, architectures="", status=0):
        script = f'if [ "$1" ]; then printf "{architectures}"; else echo "{banner}"; fi; exit {status}'
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return write


def banner_of(driver, cuda):
    kernel, user = ("KMD", "CUDA UMD") if driver >= 610 else ("Driver", "CUDA")
    return f"| NVIDIA-SMI {driver}.43.02   {kernel} Version: {driver}.43.02   {user} Version: {cuda}  |"


@pytest.mark.parametrize(
    ("gpu", "architectures", "driver", "cuda", "glibc", "with_k2", "without_k2"),
    [
        ("K80", "3.7", 470, "11.4", "2.31", None, None),
        ("P100", "6.0", 470, "11.4", "2.31", "2.7.1 11.8", "11.8"),
        ("V100", "7.0", 535, "12.2", "2.17", "2.6.0 11.8", "12.6"),
        ("V100", "7.0", 580, "13.0", "2.35", "2.13.0 12.6", "12.6"),
        ("T4", "7.5", 550, "12.4", "2.17", "2.6.0 12.4", "12.6"),
        ("A100", "8.0", 535, "12.2", "2.28", "2.7.1 11.8", "12.6"),
        ("L40S", "8.9", 570, "12.8", "2.34", "2.13.0 12.6", "12.6"),
        ("H100", "9.0", 580, "13.0", "2.35", "2.13.0 13.0", "13.0"),
        ("H200", "9.0", 610, "13.3", "2.39", "2.13.0 13.2", "13.0"),
        ("B200", "10.0", 570, "12.8", "2.39", "2.11.0 12.8", "12.8"),
        ("B200", "10.0", 610, "13.3", "2.39", "2.13.0 13.2", "13.0"),
        ("RTX 5090", "12.0", 575, "12.9", "2.39", "2.11.0 12.8", "12.8"),
        ("V100 and A100", "7.0\\n8.0", 580, "13.0", "2.35", "2.13.0 12.6", "12.6"),
        ("V100 and B200", "7.0\\n10.0", 580, "13.0", "2.35", None, None),
    ],
)
def test_each_machine_gets_a_build_that_runs_on_it(
    nvidia_smi, tmp_path, monkeypatch, gpu, architectures, driver, cuda, glibc, with_k2, without_k2
):
    names = [
        f"k2-1.24.4+cuda{build}.torch{torch}-{PYTHON}-{PYTHON}-{tags.format(platform.machine())}.whl"
        for (torch, tags), builds in BUILDS.items()
        for build in builds
    ]
    (tmp_path / "cuda.html").write_text("".join(f'<a href="{name}">' for name in names))
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    nvidia_smi(banner_of(driver, cuda), architectures)
    gpus = find_gpus("", "")
    wheel = find_wheel(tmp_path.as_uri(), gpus)
    assert (wheel and f"{wheel.torch} {wheel.cuda}") == with_k2
    if without_k2:
        assert torch_cuda(gpus) == without_k2
    else:
        with pytest.raises(InstallError, match="runs on compute capability"):
            torch_cuda(gpus)


def test_a_login_node_states_its_gpus(nvidia_smi):
    assert find_gpus("", "") is None
    assert find_gpus("12.8", "") == Gpus("12.8")
    with pytest.raises(GpuError, match="needs BALLAST_CUDA too"):
        find_gpus("", "9.0")
    nvidia_smi("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", status=9)
    assert find_gpus("", "") is None
    nvidia_smi(banner_of(535, "12.2"), "7.5")
    assert find_gpus("12.8", "10.0;9.0") == Gpus("12.8", ("9.0", "10.0"))
    assert find_gpus("cpu", "") is None


@pytest.mark.parametrize(
    ("banner", "status", "message"),
    [
        ("Failed to initialize NVML: Driver/library version mismatch", 18, "version mismatch"),
        (banner_of(535, "N/A"), 0, "shows no CUDA version"),
    ],
)
def test_a_gpu_that_cannot_be_told_is_never_taken_for_a_cpu(nvidia_smi, banner, status, message):
    nvidia_smi(banner, status=status)
    with pytest.raises(GpuError, match=message):
        find_gpus("", "")


def test_the_package_admits_no_newer_torch_than_the_installer():
    major, minor, _ = NEWEST_TORCH.split(".")
    assert f'"torch>=1.13.1,<{major}.{int(minor) + 1}"' in (ROOT / "pyproject.toml").read_text()
