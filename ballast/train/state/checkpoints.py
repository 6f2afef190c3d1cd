"""Checkpoints: all that a run needs to go on as if it had never stopped.

One holds the shared model, the `RunState`, and each worker's optimizer and stepper. No random state is
stored, because every draw is seeded from the position in the data. It is built under a hidden name and
renamed when whole, and its files are checked against their digests before they are used.

A restore point, which a rollback returns to, is a checkpoint of the leading worker alone. Neither holds
the frozen weights, which are stored once for the experiment.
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
from ballast.storage.tensor_files import Base, TensorFile, tensor_file_digest, write_tensor_file
from ballast.train.state.frozen import FROZEN_FILE
from ballast.train.state.incidents import HELD_PREFIX, INCIDENTS_FOLDER
from ballast.train.state.layout import (
    CHECKPOINTS,
    RESTORE_POINTS,
    SNAPSHOTS,
    checkpoint_folders,
    restore_point_path,
    restore_point_steps,
    snapshot_path,
)
from ballast.train.state.run_state import RunState
from ballast.train.state.step_files import StepFiles, link_file
from ballast.train.state.version1 import upgrade_run_state

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class WorkerState:
    """What one worker needs to go on."""

    weights: Tensors
    optimizer: Tensors
    stepper: StepperState


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint or a restore point on disk. Each tensor is read only when it is asked for."""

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
        return TensorFile(self.folder / WEIGHTS_FILE)

    def worker_state(self, rank: int) -> WorkerState:
        """Returns a worker's part. If there are more workers now, they take the stored parts in turn."""
        rank %= len(self.steppers)
        optimizer = TensorFile(self.folder / _optimizer_file(rank))
        return WorkerState(self.weights(), optimizer, self.steppers[rank])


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


def keep_frozen_weights(exp: Path, frozen: Tensors, checkpoint: Checkpoint | None) -> None:
    """Makes sure that the experiment has its file of frozen weights, given those of a newly built model.

    A file that is lost or damaged is written again, if these are the weights that the run began with.
    """
    path = exp / FROZEN_FILE
    if checkpoint is None:
        path.unlink(missing_ok=True)  # an attempt that got no further may have had other settings
    elif base := _base_of(checkpoint.folder):
        if _has_base(exp, base):
            return
        if tensor_file_digest(frozen) != base.digest:
            raise InputError(
                f"{path} is missing or damaged; restore it from a copy, "
                "or run stage 5 again with the same --init, which writes it anew."
            )
    elif frozen:  # the checkpoint is from an earlier release, and holds them itself
        stored = checkpoint.weights()
        frozen = {name: stored[name] for name in frozen if name in stored}
    if frozen:
        write_tensor_file(path, frozen)


def write_part(folder: Path, rank: int, mine: WorkerState, files: StepFiles) -> dict[str, str]:
    """Writes a worker's files into the draft of `folder`, and returns their digests."""
    draft = unfinished(folder)
    draft.mkdir(parents=True, exist_ok=True)
    digests = {_optimizer_file(rank): files.write(draft / _optimizer_file(rank), mine.optimizer)}
    if rank == 0:
        digests[WEIGHTS_FILE] = files.write_weights(draft / WEIGHTS_FILE, mine.weights)
    return digests


def seal(folder: Path, state: RunState, steppers: list[StepperState], digests: dict[str, str]) -> None:
    """Gives the draft of a checkpoint its name, once every worker has written its part."""
    first_names: dict[str, str] = {}
    for name, digest in digests.items():  # under DDP, all workers have the same optimizer
        if (first := first_names.setdefault(digest, name)) != name:
            link_file(unfinished(folder) / first, unfinished(folder) / name)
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
    for path in set((exp / SNAPSHOTS).glob("step-*.safetensors")) - needed:
        path.unlink()


def save_restore_point(exp: Path, state: RunState, mine: WorkerState, files: StepFiles) -> None:
    """Writes a restore point, and deletes those that are no longer needed.

    Those of this run stay, and so do those of a run that would resume from the last checkpoint.
    """
    folder = restore_point_path(exp, state.progress.step)
    remove_folder(folder)  # a killed run may have got this far
    seal(folder, state, [mine.stepper], write_part(folder, 0, mine, files))
    runs = [state, *_states_of(checkpoint_folders(exp)[-1:])]
    needed = {step for run in runs for step in run.supervisor.kept_steps()}
    for step in set(restore_point_steps(exp)) - needed:
        remove_folder(restore_point_path(exp, step))


def open_restore_point(exp: Path, step: int) -> Checkpoint | None:
    """Returns the restore point of that step, or None if it is missing or damaged."""
    folder = restore_point_path(exp, step)
    is_sound = _is_sound(folder) and _has_base(exp, _base_of(folder))
    return Checkpoint.open(folder) if is_sound else None


def remove_restore_points(exp: Path) -> None:
    remove_folder(exp / RESTORE_POINTS)


def remove_drafts(exp: Path) -> None:
    """Clears what a kill in the middle of a save left behind."""
    for parent in (CHECKPOINTS, RESTORE_POINTS, SNAPSHOTS, INCIDENTS_FOLDER):
        for draft in (exp / parent).glob(f".*{UNFINISHED_SUFFIX}"):
            if draft.is_dir():
                shutil.rmtree(draft)
            else:
                draft.unlink()
    for draft in exp.glob(f"{HELD_PREFIX}*"):
        shutil.rmtree(draft)


def _states_of(folders: list[Path]) -> Iterator[RunState]:
    for folder in folders:
        with suppress(InputError):  # a damaged checkpoint needs nothing
            yield Checkpoint.open(folder).state


def _optimizer_file(rank: int) -> str:
    return f"optimizer-{rank}.safetensors"


def _base_of(folder: Path) -> Base | None:
    return TensorFile(folder / WEIGHTS_FILE, with_base=False).base


def _has_base(exp: Path, base: Base | None) -> bool:
    return base is None or ((exp / base.name).exists() and file_digest(exp / base.name) == base.digest)


def _is_sound(folder: Path) -> bool:
    try:
        digests = read_info(folder / INFO_FILE, "checkpoint", "it cannot be used")["digests"]
        return all(file_digest(folder / name) == digest for name, digest in digests.items())
    except NewerFormat:
        raise
    except (InputError, FileNotFoundError):
        return False
