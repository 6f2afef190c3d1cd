"""Checkpoints: all that a run needs to go on as if it had never stopped.

One holds the shared model, the `RunState`, and each worker's optimizer and stepper. No random state is
stored, because every draw is seeded from the position in the data. It is built under a hidden name and
renamed when whole, and its files are checked against their digests before they are used.

A restore point, which a rollback returns to, is a checkpoint of the leading worker alone.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import ValidationError
from torch import Tensor

from ballast.errors import InputError
from ballast.guards.step.stepper import StepperState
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
from ballast.storage.records import from_json
from ballast.storage.tensors import load_tensors, save_tensors
from ballast.train.state.run_state import RunState
from ballast.train.state.version1 import upgrade_run_state

Tensors = Mapping[str, Tensor]
_RESTORE_POINTS = "restore_points"
_FOLDERS = "step-" + "[0-9]" * 9


@dataclass(frozen=True)
class WorkerState:
    """What one worker needs to go on."""

    weights: Tensors
    optimizer: Tensors
    stepper: StepperState


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint or a restore point on disk. Its tensors are read only when they are asked for."""

    folder: Path
    state: RunState
    steppers: list[StepperState]  # by rank

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        info = read_info(folder / INFO_FILE, "checkpoint", "it cannot be used")
        try:
            state = upgrade_run_state(info["state"]) if info["version"] == 1 else info["state"]
            return cls(
                folder, from_json(RunState, state), [from_json(StepperState, g) for g in info["guards"]]
            )
        except (KeyError, ValidationError):
            raise InputError(f"{folder / INFO_FILE} is damaged; delete {folder}, and resume.") from None

    def weights(self) -> Tensors:
        return load_tensors(self.folder / WEIGHTS_FILE)

    def worker_state(self, rank: int) -> WorkerState:
        """Returns a worker's part. If there are more workers now, they take the stored parts in turn."""
        rank %= len(self.steppers)
        optimizer = load_tensors(self.folder / _optimizer_file(rank))
        return WorkerState(self.weights(), optimizer, self.steppers[rank])


def checkpoint_folders(exp: Path) -> list[Path]:
    """Returns the folders of an experiment's checkpoints, oldest first."""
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


def seal(folder: Path, state: RunState, steppers: list[StepperState], digests: dict[str, str]) -> None:
    """Gives the draft of a checkpoint its name, once every worker has written its part."""
    guards = list(map(asdict, steppers))
    write_info(
        unfinished(folder) / INFO_FILE, "checkpoint", state=asdict(state), guards=guards, digests=digests
    )
    unfinished(folder).rename(folder)


def prune_checkpoints(exp: Path, keep: int) -> None:
    """Deletes all but the newest checkpoints and their snapshots, after verifying the newest."""
    folders = checkpoint_folders(exp)
    if len(folders) > keep and not _is_sound(folders[-1]):
        raise InputError(f"{folders[-1]} does not read back as it was written; check the disk, and resume.")
    for folder in folders[:-keep]:
        remove_folder(folder)
    needed = set()
    for state in _states_of(folders[-keep:]):
        needed |= {snapshot_path(exp, step) for step in state.snapshots.needed()}
    for path in set((exp / "snapshots").glob("step-*.safetensors")) - needed:
        path.unlink()


def restore_point_steps(exp: Path) -> list[int]:
    return [int(folder.name.removeprefix("step-")) for folder in (exp / _RESTORE_POINTS).glob(_FOLDERS)]


def save_restore_point(exp: Path, state: RunState, mine: WorkerState) -> None:
    """Writes a restore point, and deletes those that are no longer needed.

    Those of this run stay, and so do those of a run that would resume from the last checkpoint.
    """
    folder = _restore_point(exp, state.progress.step)
    remove_folder(folder)  # a killed run may have got this far
    seal(folder, state, [mine.stepper], write_part(folder, 0, mine))
    runs = [state, *_states_of(checkpoint_folders(exp)[-1:])]
    needed = {step for run in runs for step in run.supervisor.kept_steps()}
    for step in set(restore_point_steps(exp)) - needed:
        remove_folder(_restore_point(exp, step))


def open_restore_point(exp: Path, step: int) -> Checkpoint | None:
    """Returns the restore point of that step, or None if it is missing or damaged."""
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
