"""Checkpoints: all that a run needs to go on as if it had never stopped.

One holds the shared model, the `RunState`, and each worker's optimizer and guard. No random state is
stored, because every draw is seeded from the position in the data. It is built under a hidden name and
renamed when whole, and its files are checked against their digests before they are used.

A restore point, which a rollback returns to, is a checkpoint of the leading worker alone.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from ballast.data.batches.sampler import Position, Reshuffle
from ballast.errors import InputError
from ballast.models.saved import WEIGHTS_FILE
from ballast.storage.files import (
    INFO_FILE,
    UNFINISHED_SUFFIX,
    NewerFormat,
    file_digest,
    read_info,
    remove_folder,
    unfinished,
    write_info,
)
from ballast.storage.tensors import load_tensors, save_tensors

Tensors = Mapping[str, Tensor]
_RESTORE_POINTS = "restore_points"
_FOLDERS = "step-" + "[0-9]" * 9


@dataclass
class RunState:
    """The same on every worker."""

    step: int = 0  # a rollback winds the position back, but not this
    position: Position = field(default_factory=Position)
    epochs_seen: float = 0.0
    warm_end: str | None = None  # why the warm start ended, once it has
    warm_epochs: float = 0.0
    workers: int = 0  # in stage 6; 0 before it
    updates: int = 0
    snapshots: list[int] = field(default_factory=list)  # the steps of the last epochs' models
    best: dict[str, Any] | None = None  # the step, loss and error of the model that did best on dev
    reshuffles: list[Reshuffle] = field(default_factory=list)
    restore_points: list[int] = field(default_factory=list)  # their steps
    offences: dict[str, int] = field(default_factory=dict)  # how often each utterance made a step fail
    tally: dict[str, int] = field(default_factory=dict)  # what the guards have done
    supervisor: dict[str, Any] = field(default_factory=dict)
    dev_watch: dict[str, Any] = field(default_factory=dict)
    round_judge: dict[str, Any] = field(default_factory=dict)
    bytes_exchanged: int = 0  # what each worker has put into averages


@dataclass(frozen=True)
class WorkerState:
    weights: Tensors
    optimizer: Tensors
    guard: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: RunState
    guard_states: list[dict[str, Any]]

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        info = read_info(folder / INFO_FILE, "checkpoint", "it cannot be used")
        state = RunState(**info["state"])
        state.position, state.reshuffles = (
            Position(*state.position),
            [Reshuffle(*r) for r in state.reshuffles],
        )
        return cls(folder, state, info["guards"])

    def weights(self) -> Tensors:
        return load_tensors(self.folder / WEIGHTS_FILE)

    def worker_state(self, rank: int) -> WorkerState:
        """New workers take the optimizers and guards of the old ones in turn."""
        rank %= len(self.guard_states)
        optimizer = load_tensors(self.folder / _optimizer_file(rank))
        return WorkerState(self.weights(), optimizer, self.guard_states[rank])


def checkpoint_folders(exp: Path) -> list[Path]:
    """Oldest first."""
    return sorted((exp / "checkpoints").glob(_FOLDERS))


def checkpoint_path(exp: Path, step: int) -> Path:
    return exp / "checkpoints" / f"step-{step:09}"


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


def write_part(folder: Path, rank: int, mine: WorkerState) -> dict[str, str]:
    """Writes a worker's files into the draft of `folder`, and returns their digests."""
    unfinished(folder).mkdir(parents=True, exist_ok=True)
    files = {_optimizer_file(rank): mine.optimizer} | ({} if rank else {WEIGHTS_FILE: mine.weights})
    # The digests are of what was meant to be written, so that they also catch a write that went wrong.
    return {name: save_tensors(unfinished(folder) / name, tensors) for name, tensors in files.items()}


def seal(folder: Path, state: RunState, guards: list[dict[str, Any]], digests: dict[str, str]) -> None:
    """Gives the draft its name, once every worker has written its part."""
    write_info(
        unfinished(folder) / INFO_FILE, "checkpoint", state=asdict(state), guards=guards, digests=digests
    )
    unfinished(folder).rename(folder)


def prune_checkpoints(exp: Path, keep: int) -> None:
    """Keeps the newest checkpoints, and the snapshots that they refer to. It verifies before it deletes."""
    folders = checkpoint_folders(exp)
    if len(folders) > keep and not _is_sound(folders[-1]):
        raise InputError(f"{folders[-1]} does not read back as it was written; check the disk, and resume.")
    for folder in folders[:-keep]:
        remove_folder(folder)
    needed = set()
    for state in _states_of(folders[-keep:]):
        steps = state.snapshots + ([state.best["step"]] if state.best else [])
        needed |= {snapshot_path(exp, step) for step in steps}
    for path in set((exp / "snapshots").glob("step-*.safetensors")) - needed:
        path.unlink()


def restore_point_steps(exp: Path) -> list[int]:
    return [int(folder.name.removeprefix("step-")) for folder in (exp / _RESTORE_POINTS).glob(_FOLDERS)]


def save_restore_point(exp: Path, state: RunState, mine: WorkerState) -> None:
    """Also drops those that neither this run nor one resumed from the last checkpoint could return to."""
    folder = _restore_point(exp, state.step)
    remove_folder(folder)  # a killed run may have got this far
    seal(folder, state, [mine.guard], write_part(folder, 0, mine))
    needed = {
        step for other in [state, *_states_of(checkpoint_folders(exp)[-1:])] for step in other.restore_points
    }
    for step in set(restore_point_steps(exp)) - needed:
        remove_folder(_restore_point(exp, step))


def open_restore_point(exp: Path, step: int) -> Checkpoint | None:
    folder = _restore_point(exp, step)
    return Checkpoint.open(folder) if _is_sound(folder) else None


def remove_restore_points(exp: Path) -> None:
    remove_folder(exp / _RESTORE_POINTS)


def remove_drafts(exp: Path) -> None:
    """Clears what a kill in the middle of a save left behind."""
    for parent in ("checkpoints", _RESTORE_POINTS, "incidents"):
        for draft in (exp / parent).glob(f".*{UNFINISHED_SUFFIX}"):
            shutil.rmtree(draft)


def _states_of(folders: list[Path]) -> Iterator[RunState]:
    for folder in folders:
        with suppress(InputError):  # a damaged checkpoint needs nothing
            yield Checkpoint.open(folder).state


def _restore_point(exp: Path, step: int) -> Path:
    return exp / _RESTORE_POINTS / f"step-{step:09}"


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
