"""Checkpoints: all that a run needs to go on as if it had never stopped.

One holds the shared model, the `RunState`, and each worker's optimizer and guard. No random state is
stored, because every draw is seeded from the position in the data. It is built under a hidden name and
renamed when whole, and its files are checked against their digests before they are used.
"""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from ballast.data.sampler import Position
from ballast.errors import InputError
from ballast.models.saved import WEIGHTS_FILE
from ballast.parallel.team import Team
from ballast.storage import (
    INFO_FILE,
    UNFINISHED_SUFFIX,
    NewerFormat,
    file_digest,
    read_info,
    remove_folder,
    unfinished,
    write_info,
)
from ballast.tensors import load_tensors, save_tensors

Tensors = Mapping[str, Tensor]


@dataclass
class RunState:
    """The same on every worker."""

    step: int = 0
    position: Position = field(default_factory=Position)
    epochs_seen: float = 0.0
    warm_end: str | None = None  # why the warm start ended, once it has
    warm_epochs: float = 0.0
    workers: int = 0  # in stage 6; 0 before it
    steps_without_update: int = 0
    skipped_steps: int = 0
    snapshots: list[int] = field(default_factory=list)  # the steps of the last epochs' models


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: RunState
    guard_states: list[dict[str, Any]]

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        info = read_info(folder / INFO_FILE, "checkpoint", "it cannot be used")
        state = RunState(**info["state"] | {"position": Position(*info["state"]["position"])})
        return cls(folder, state, info["guards"])

    def weights(self) -> Tensors:
        return load_tensors(self.folder / WEIGHTS_FILE)

    def worker_state(self, rank: int) -> tuple[Tensors, dict[str, Any]]:
        """The optimizer and guard of a worker. New workers take those of the old ones in turn."""
        rank %= len(self.guard_states)
        return load_tensors(self.folder / _optimizer_file(rank)), self.guard_states[rank]


def checkpoint_folders(exp: Path) -> list[Path]:
    """Oldest first."""
    return sorted((exp / "checkpoints").glob("step-" + "[0-9]" * 9))


def snapshot_path(exp: Path, step: int) -> Path:
    return exp / "snapshots" / f"step-{step:09}.safetensors"


def find_checkpoint(exp: Path) -> tuple[Checkpoint | None, list[Path]]:
    """Returns the newest sound checkpoint, and the damaged newer ones, which it renames out of the way."""
    damaged: list[Path] = []
    for folder in reversed(checkpoint_folders(exp)):
        if _is_sound(folder):
            for path in damaged:
                remove_folder(path.with_suffix(".damaged"))
                path.rename(path.with_suffix(".damaged"))
            return Checkpoint.open(folder), damaged
        damaged.append(folder)
    if damaged:
        raise InputError(
            f"every checkpoint in {exp} is damaged; restore one, or start afresh with another --exp."
        )
    return None, []


def save_checkpoint(
    exp: Path, team: Team, state: RunState, weights: Tensors, optimizer: Tensors, guard: dict[str, Any]
) -> None:
    """Every worker calls this, at the same step."""
    folder = exp / "checkpoints" / f"step-{state.step:09}"
    if folder.exists():
        return  # a step has one state, and replacing it would leave a moment without it
    draft = unfinished(folder)
    draft.mkdir(parents=True, exist_ok=True)
    files = {_optimizer_file(team.rank): optimizer} | ({WEIGHTS_FILE: weights} if team.leads else {})
    for name, tensors in files.items():
        save_tensors(draft / name, tensors)
    parts = team.gather({"digests": {name: file_digest(draft / name) for name in files}, "guard": guard})
    if team.leads:
        digests = {name: digest for part in parts for name, digest in part["digests"].items()}
        guards = [part["guard"] for part in parts]
        write_info(draft / INFO_FILE, "checkpoint", state=asdict(state), guards=guards, digests=digests)
        draft.rename(folder)
    team.wait_for_all()


def prune_checkpoints(exp: Path, keep: int) -> None:
    """Keeps the newest checkpoints, and the snapshots that they refer to."""
    folders = checkpoint_folders(exp)
    for folder in folders[:-keep]:
        remove_folder(folder)
    needed = set()
    for folder in folders[-keep:]:
        try:
            needed |= {snapshot_path(exp, step) for step in Checkpoint.open(folder).state.snapshots}
        except InputError:
            continue  # a damaged checkpoint needs nothing
    for path in set((exp / "snapshots").glob("step-*.safetensors")) - needed:
        path.unlink()


def remove_drafts(exp: Path) -> None:
    """Clears what a kill in the middle of a save left behind."""
    for draft in (exp / "checkpoints").glob(f".*{UNFINISHED_SUFFIX}"):
        shutil.rmtree(draft)


def _optimizer_file(rank: int) -> str:
    return f"optimizer-{rank}.safetensors"


def _is_sound(folder: Path) -> bool:
    try:
        digests = read_info(folder / INFO_FILE, "checkpoint", "it cannot be used")["digests"]
        return all(file_digest(folder / name) == digest for name, digest in digests.items())
    except NewerFormat:
        raise
    except (InputError, FileNotFoundError):
        return False
