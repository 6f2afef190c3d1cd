"""Where an experiment keeps its checkpoints, restore points and snapshots. It needs no torch."""

from pathlib import Path

CHECKPOINTS, RESTORE_POINTS, SNAPSHOTS = "checkpoints", "restore_points", "snapshots"
_FOLDERS = "step-" + "[0-9]" * 9


def checkpoint_folders(exp: Path) -> list[Path]:
    """Returns the folders of an experiment's checkpoints, oldest first."""
    return sorted((exp / CHECKPOINTS).glob(_FOLDERS))


def restore_point_steps(exp: Path) -> list[int]:
    return [step_of(folder) for folder in (exp / RESTORE_POINTS).glob(_FOLDERS)]


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def checkpoint_path(exp: Path, step: int) -> Path:
    return exp / CHECKPOINTS / f"step-{step:09}"


def restore_point_path(exp: Path, step: int) -> Path:
    return exp / RESTORE_POINTS / f"step-{step:09}"


def snapshot_path(exp: Path, step: int) -> Path:
    return exp / SNAPSHOTS / f"step-{step:09}.safetensors"
