import platform

import pytest
import torch

from ballast.system.installed import k2_is_installed
from support import refusal, run

pytestmark = pytest.mark.torch


def test_the_report_names_the_versions_and_the_loss():
    report = run("ballast", "step", "check").stdout
    assert f"Python {platform.python_version()}, torch {torch.__version__}" in report
    assert "GPUs: " in report
    assert f"Loss: {'k2' if k2_is_installed() else 'torch'}'s CTC" in report
    assert ("k2: not installed" in report) != k2_is_installed()


def test_a_k2_for_another_torch_gets_the_command_that_fixes_it(tmp_path):
    (tmp_path / "k2.py").write_text("raise ImportError('k2 was built using PyTorch 1.0\\nBut you are not')")
    line = refusal("ballast", "step", "check", env={"PYTHONPATH": tmp_path})
    assert "k2 does not match torch" in line
    assert line.endswith((" --rebuild", "-m k2utils install k2"))
    result = run("ballast", "step", "check", "--set", "criterion.backend=torch", env={"PYTHONPATH": tmp_path})
    assert "Loss: torch's CTC" in result.stdout
