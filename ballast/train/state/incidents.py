"""Incidents: all that is needed to repeat a step that went wrong, on any machine."""

import math
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ballast.config.schema import Config
from ballast.models.saved import WEIGHTS_FILE
from ballast.storage.events import Record
from ballast.storage.files import INFO_FILE, read_info, replace_folder, write_info
from ballast.storage.tensors import load_tensors, save_tensors
from ballast.train.optim.objective import Batch

INCIDENTS_FOLDER = "incidents"
_OPTIMIZER_FILE, _BATCH_FILE = "optimizer.safetensors", "batch.safetensors"
_BATCH_TENSORS = ("features", "lengths", "second_view")
_FIRST_PAUSE, _LONGEST_PAUSE = 10, 1000  # steps between the incidents of single steps
_PLAIN_FIELDS = ("vocab_size", "stepper", "lr", "loss_limit", "layers", "history", "event")


@dataclass(frozen=True)
class Incident:
    config: Config
    vocab_size: int
    batches: list[Batch]  # as the model saw them, with their noise and masks
    weights: Mapping[str, Tensor]
    optimizer: Mapping[str, Tensor]
    stepper: dict[str, Any]
    lr: float
    loss_limit: float | None
    layers: dict[str, Any]  # the norms of each layer's weights and recent gradients
    history: dict[str, Any]  # the numbers of the last steps
    event: Record = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        with replace_folder(folder) as draft:
            for name, tensors in self._files().items():
                save_tensors(draft / name, tensors)
            write_info(
                draft / INFO_FILE,
                "incident",
                config=self.config.to_dict(),
                batches=[
                    {"ids": batch.ids, "targets": batch.targets, "seed": batch.seed} for batch in self.batches
                ],
                **{name: _strict_json(getattr(self, name)) for name in _PLAIN_FIELDS},
            )

    @classmethod
    def load(cls, folder: Path) -> "Incident":
        info = read_info(folder / INFO_FILE, "incident", f"name a folder in exp/ctc/{INCIDENTS_FOLDER}")
        tensors = load_tensors(folder / _BATCH_FILE)
        return cls(
            config=Config.model_validate(info["config"]),
            batches=[
                Batch(
                    features=tensors[f"{index}.features"],
                    lengths=tensors[f"{index}.lengths"],
                    second_view=tensors.get(f"{index}.second_view"),
                    **batch,
                )
                for index, batch in enumerate(info["batches"])
            ],
            weights=load_tensors(folder / WEIGHTS_FILE),
            optimizer=load_tensors(folder / _OPTIMIZER_FILE),
            **{name: info[name] for name in _PLAIN_FIELDS},
        )

    def megabytes(self) -> float:
        tensors = [tensor for tensors in self._files().values() for tensor in tensors.values()]
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors) / 1e6

    def _files(self) -> dict[str, Mapping[str, Tensor]]:
        inputs = {
            f"{index}.{name}": getattr(batch, name)
            for index, batch in enumerate(self.batches)
            for name in _BATCH_TENSORS
            if getattr(batch, name) is not None
        }
        return {WEIGHTS_FILE: self.weights, _OPTIMIZER_FILE: self.optimizer, _BATCH_FILE: inputs}


class IncidentLog:
    """Keeps the newest incidents that fit in `megabytes`, and the first, which often explains the rest."""

    def __init__(self, exp: Path, megabytes: float, worker: int) -> None:
        self._folder, self._megabytes, self._worker = exp / INCIDENTS_FOLDER, megabytes, worker
        self._last_step, self._pause = -math.inf, 0

    def is_due(self, step: int) -> bool:
        """A fault in every step must not turn training into writing files, so the pauses grow."""
        return self._megabytes > 0 and step >= self._last_step + self._pause

    def save(self, incident: Incident, record: Record) -> Record:
        """Returns the event, with the incident's path or the reason why there is none."""
        if not self._megabytes:
            return record
        step = record["step"]
        is_burst = step < self._last_step + 4 * self._pause
        self._last_step, self._pause = (
            step,
            min(_LONGEST_PAUSE, 2 * self._pause) if is_burst else _FIRST_PAUSE,
        )
        if incident.megabytes() > self._megabytes:
            incident = replace(incident, optimizer={})  # the passes can be repeated without it
        folder = self._folder / f"step-{step:09}-{record['kind']}-worker{self._worker}"
        try:
            if (size := incident.megabytes()) <= self._megabytes:
                self._make_room(size)
                replace(incident, event=record).save(folder)
                self._make_room(0)  # for its description, and for what other workers wrote meanwhile
        except OSError as error:  # a full disk is no reason to end a run that has just been healed
            return record | {"message": f"{record['message']} (no incident was saved: {error.strerror})"}
        if not folder.exists():
            return record | {"message": f"{record['message']} (its incident would exceed guards.incident_mb)"}
        return record | {"incident": str(folder)}

    def _make_room(self, megabytes: float) -> None:
        sizes = {}
        for folder in sorted(self._folder.glob("step-*")):
            with suppress(FileNotFoundError):  # another worker is making room too
                sizes[folder] = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
        folders = list(sizes)
        newest = [] if megabytes else folders[-1:]  # the one just written goes last of all
        for folder in [*(f for f in folders[1:] + folders[:1] if f not in newest), *newest]:
            if sum(sizes.values()) + megabytes > self._megabytes:
                shutil.rmtree(folder, ignore_errors=True)
                del sizes[folder]


def _strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, Mapping):
        return {key: _strict_json(child) for key, child in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
