"""That the benchmarks run and add up. Their figures are no business of a test."""

import re

import pytest

from support import ROOT, run


def test_the_race_gives_every_ratio(recipe):
    output = run(
        ROOT / "bench/training.py",
        recipe.root,
        recipe.root / "conf.yaml",
        "--set=train.epochs=100",
        "--epochs=2",
        "--only=loops",
    ).stdout
    figures = dict(re.findall(r"\| (.+) \| ([\d.,]+) \(", output))
    for name in ("Guards on against", "Ballast against bare, torch", "Ballast against stock", "Padding"):
        assert any(row.startswith(name) and float(value) > 0 for row, value in figures.items()), output
    assert not list(recipe.root.glob("bench-*"))


def test_the_projection_follows_from_bytes_and_seconds(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from sizing import project

    # Eight GPUs each send 14/8 of 125 MB, which takes 1.75 s at 1 Gbit/s, against 7 steps of 0.25 s.
    row = next(line for line in project(125_000_000, 0.25, 7, 0.2) if line.startswith("| 8 |"))
    cells = row.strip("| ").split(" | ")
    assert cells[1] == "50.0%, 87.5%"
    assert float(cells[-1]) == pytest.approx(1 / (0.2 + 0.8 / 8 * 1.01), abs=0.05)
