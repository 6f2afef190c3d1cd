"""Incidents: all that is needed to repeat a step that went wrong, on any machine."""

import math
import shutil
import uuid
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ballast.config.schema import Config
from ballast.data.batches.batch import Batch
from ballast.guards.step.stepper import StepperState
from ballast.models.saved import WEIGHTS_FILE
from ballast.storage.events import Record, RunEvent
from ballast.storage.files import INFO_FILE, read_info, remove_folder, write_info
from ballast.storage.records import from_json
from ballast.storage.tensors import load_tensors, save_tensors, total_size
from ballast.train.state.version1 import upgrade_incident

INCIDENTS_FOLDER = "incidents"
HELD_PREFIX = ".incident-"  # of a folder in the experiment, for an incident that has no event yet
_TOO_LARGE = "its incident would exceed guards.incident_mb"
_OPTIMIZER_FILE, _BATCH_FILE = "optimizer.safetensors", "batch.safetensors"
_FIRST_PAUSE, _LONGEST_PAUSE = 10, 1000  # steps between the incidents of single steps
_PLAIN_FIELDS = ("vocab_size", "rates", "progress", "loss_limit", "layers", "history", "event")


class _Held:
    """A folder that goes when this object does, unless it has been moved."""

    def __init__(self, exp: Path) -> None:
        self.folder = exp / f"{HELD_PREFIX}{uuid.uuid4().hex}"
        self.folder.mkdir()
        self.discard = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


@dataclass(frozen=True)
class Incident:
    """A step's batches, with the model, the optimizer and the guards as they were when it went wrong."""

    config: Config
    vocab_size: int
    batches: list[Batch]  # as the model saw them, with their noise and masks
    weights: Mapping[str, Tensor]
    optimizer: Mapping[str, Tensor]
    stepper: StepperState
    rates: list[float]  # of each parameter group
    progress: float  # the share of the training, which decides the groups that have started
    loss_limit: float | None
    # The rest is only for people to read.
    layers: dict[str, Any]  # the norms of each layer's weights and recent gradients
    history: dict[str, Any]  # the numbers of the last steps
    event: Record = field(default_factory=dict)
    # After `IncidentLog.hold`: where its tensors are, or why they are nowhere.
    held: _Held | str | None = None

    def describe_in(self, folder: Path) -> None:
        """Writes all but its tensors."""
        write_info(
            folder / INFO_FILE,
            "incident",
            config=self.config.to_dict(),
            batches=[{"ids": b.ids, "targets": b.targets, "seed": b.seed} for b in self.batches],
            stepper=_strict_json(asdict(self.stepper)),
            **{name: _strict_json(getattr(self, name)) for name in _PLAIN_FIELDS},
        )

    @classmethod
    def load(cls, folder: Path) -> "Incident":
        info = read_info(folder / INFO_FILE, "incident", f"name a folder in exp/ctc/{INCIDENTS_FOLDER}")
        tensors = load_tensors(folder / _BATCH_FILE)
        if info["version"] == 1:
            info, tensors = upgrade_incident(info, tensors)
        return cls(
            config=Config.model_validate(info["config"]),
            batches=[
                Batch(
                    views=tuple(
                        tensors[name] for name in sorted(tensors) if name.startswith(f"{index}.view")
                    ),
                    lengths=tensors[f"{index}.lengths"],
                    **batch,
                )
                for index, batch in enumerate(info["batches"])
            ],
            weights=load_tensors(folder / WEIGHTS_FILE),
            optimizer=load_tensors(folder / _OPTIMIZER_FILE),
            stepper=from_json(StepperState, _with_nans(info["stepper"])),
            **{name: info[name] for name in _PLAIN_FIELDS},
        )

    def megabytes(self) -> float:
        return sum(map(total_size, self.files().values())) / 1e6

    def files(self) -> dict[str, Mapping[str, Tensor]]:
        """Returns its tensors, by the names of their files."""
        inputs = {}
        for index, batch in enumerate(self.batches):
            inputs[f"{index}.lengths"] = batch.lengths
            inputs |= {f"{index}.view{number}": view for number, view in enumerate(batch.views)}
        return {WEIGHTS_FILE: self.weights, _OPTIMIZER_FILE: self.optimizer, _BATCH_FILE: inputs}


class IncidentLog:
    """Keeps the newest incidents that fit in `megabytes`, and the first, which often explains the rest."""

    def __init__(self, exp: Path, megabytes: float, worker: int) -> None:
        self._exp, self._megabytes, self._worker = exp, megabytes, worker
        self._folder = exp / INCIDENTS_FOLDER
        self._last_step, self._pause = -math.inf, 0

    def is_due(self, step: int) -> bool:
        """Returns whether to save a failed step. The pauses grow, so a burst of faults writes few files."""
        return self._megabytes > 0 and step >= self._last_step + self._pause

    def hold(self, incident: Incident) -> Incident:
        """Takes an incident whose tensors are the model's own, and returns one that outlasts their change.

        The tensors go straight to disk, and nowhere if they are too large to keep.
        """
        if incident.megabytes() > self._megabytes:
            incident = replace(incident, optimizer={})  # the passes can be repeated without it
        bare = replace(incident, weights={}, optimizer={})
        if incident.megabytes() > self._megabytes:
            return replace(bare, held=_TOO_LARGE)
        try:
            held = _Held(self._exp)
            for name, tensors in incident.files().items():
                save_tensors(held.folder / name, tensors)
        except OSError as error:
            return replace(bare, held=_not_saved(error))
        return replace(bare, held=held)

    def save(self, incident: Incident, event: RunEvent) -> RunEvent:
        """Saves an incident, and returns its event with the path, or with the reason why there is none."""
        if not self._megabytes:
            return event
        step = event.step
        is_burst = step < self._last_step + 4 * self._pause
        self._last_step, self._pause = (
            step,
            min(_LONGEST_PAUSE, 2 * self._pause) if is_burst else _FIRST_PAUSE,
        )
        held = incident.held or self.hold(incident).held
        if not isinstance(held, _Held):
            return event.with_remark(str(held))
        folder = self._folder / f"step-{step:09}-{event.kind}-worker{self._worker}"
        try:
            replace(incident, event=event.to_record()).describe_in(held.folder)
            self._make_room(_megabytes_in(held.folder))
            self._folder.mkdir(exist_ok=True)
            remove_folder(folder)  # a killed run may have got this far
            held.folder.rename(folder)
            self._make_room(0)  # for what other workers wrote meanwhile
        except OSError as error:
            return event.with_remark(_not_saved(error))
        finally:
            held.discard()
        if not folder.exists():
            return event.with_remark(_TOO_LARGE)
        return replace(event, details=event.details | {"incident": str(folder)})

    def _make_room(self, megabytes: float) -> None:
        sizes = {}
        for folder in sorted(self._folder.glob("step-*")):
            with suppress(FileNotFoundError):  # another worker is making room too
                sizes[folder] = _megabytes_in(folder)
        folders = list(sizes)
        newest = [] if megabytes else folders[-1:]  # the one just written goes last of all
        for folder in [*(f for f in folders[1:] + folders[:1] if f not in newest), *newest]:
            if sum(sizes.values()) + megabytes > self._megabytes:
                shutil.rmtree(folder, ignore_errors=True)
                del sizes[folder]


def _not_saved(error: OSError) -> str:
    """Returns the remark on a failed write, which is no reason to end a run that has been healed."""
    return f"no incident was saved: {error.strerror}"


def _megabytes_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def _strict_json(value: Any) -> Any:
    """Replaces NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, Mapping):
        return {key: _strict_json(child) for key, child in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _with_nans(value: Any) -> Any:
    """Undoes `_strict_json`, for a state in which nothing else is None."""
    if isinstance(value, Mapping):
        return {key: _with_nans(child) for key, child in value.items()}
    return math.nan if value is None else value
