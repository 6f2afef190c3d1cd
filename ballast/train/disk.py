"""Says at the start of a stage how much disk the run needs, and stops it then if that is not there."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

from ballast.errors import InputError
from ballast.storage.events import EventKind, RunEvent, write_event
from ballast.storage.tensor_files import size_of
from ballast.storage.tensors import total_size
from ballast.train.optim.groups import frozen_at_start, state_per_weight
from ballast.train.state.frozen import FROZEN_FILE
from ballast.train.state.layout import CHECKPOINTS, RESTORE_POINTS, SNAPSHOTS
from ballast.train.worker import Setup

# Beside the first, which has no optimizer yet. They include one that is being written, a course that a
# rollback has abandoned, and those that only the last checkpoint still needs.
_MOST_RESTORE_POINTS = 9
_STEPS_PER_RESTORE_POINT = 50  # at least
_BATCH_FILL = 0.75  # the share of train.batch_seconds that a batch holds at least, on average
_BYTES_PER_TENSOR = 400  # for its name and its norms


@dataclass(frozen=True)
class _Part:
    """A kind of file that a run keeps, the most bytes that those take, and the setting that lowers it."""

    name: str
    size: float
    advice: str = ""


def check_disk(setup: Setup, workers: int, step: int) -> None:
    """Writes the `disk` event, or raises `InputError` if the run would fill the experiment's disk."""
    exp, parts = setup.exp, [part for part in _parts(setup, workers) if part.size]
    needed, usage = math.ceil(sum(part.size for part in parts)), shutil.disk_usage(exp)
    room = usage.free + _bytes_held(exp)
    shares = ", ".join(f"{part.name} {_in_words(part.size)}" for part in parts)
    message = f"the run needs up to {_in_words(needed)} of disk ({shares})"
    if usage.total and room < needed:  # some network file systems give no size at all
        ways = ["free some", "put --exp on another disk", *(part.advice for part in parts if part.advice)]
        raise InputError(
            f"{message}, and {exp} has room for {_in_words(room)}; {', '.join(ways[:-1])}, or {ways[-1]}."
        )
    if usage.total:
        message += f", and has room for {_in_words(room)}"
    if setup.config.guards.enabled and (megabytes := setup.config.guards.incident_mb):
        message += f"; if steps fail, incidents take up to {_in_words(1e6 * megabytes)} more"
    write_event(exp, RunEvent(step, EventKind.DISK, message, {"bytes_needed": needed, "bytes_free": room}))


def _parts(setup: Setup, workers: int) -> list[_Part]:
    model, config, train = setup.model, setup.config, setup.config.train
    tensors, frozen = model.state_dict(keep_vars=True), frozen_at_start(model, config.optim)
    never_trained = {name: tensor for name, tensor in frozen.items() if not tensor.requires_grad}
    whole = total_size(tensors) + _BYTES_PER_TENSOR * len(tensors)
    weights = whole - total_size(never_trained)
    trained = [size_of(weight) + _BYTES_PER_TENSOR for weight in model.parameters() if weight.requires_grad]
    optimizer = state_per_weight(config.optim) * sum(trained)

    steps, keep = _steps(setup), train.keep_checkpoints
    saves = train.epochs + 1 + (steps // train.checkpoint_every if train.checkpoint_every else 0)
    checkpoints = min(saves, keep + 1)  # the oldest goes only once the newest is whole
    # Older checkpoints keep theirs, and the best may be older still. Not every file system can share files.
    snapshots = min(train.epochs, train.combine_last + keep + 1)
    later_points = min(_MOST_RESTORE_POINTS, steps // _STEPS_PER_RESTORE_POINT)
    return [
        _Part(
            "checkpoints",
            checkpoints * (weights + workers * optimizer),
            "lower train.keep_checkpoints" if keep > 1 else "",
        ),
        _Part("restore points", config.guards.enabled * (weights + later_points * (weights + optimizer))),
        _Part(
            "snapshots",
            snapshots * weights,
            "lower train.combine_last in a new experiment" if train.combine_last > 1 else "",
        ),
        _Part("frozen weights", total_size(frozen)),
        _Part("the final model", whole),
    ]


def _steps(setup: Setup) -> int:
    """Returns about the most steps that the run takes. An epoch has each utterance at one of its speeds."""
    data, train = setup.inputs.train, setup.config.train
    utterances = int(data.utterance_of.max()) + 1
    seconds = data.front_end.seconds(int(data.frames.mean() * utterances))
    batches = min(utterances, math.ceil(seconds / (_BATCH_FILL * train.batch_seconds)))
    return math.ceil(train.epochs * batches / train.accumulate)


def _bytes_held(exp: Path) -> int:
    """Returns the size of what the run has stored so far. A file with several names counts once."""
    paths = [path for name in (CHECKPOINTS, RESTORE_POINTS, SNAPSHOTS) for path in (exp / name).rglob("*")]
    found = [path.stat() for path in [*paths, exp / FROZEN_FILE] if path.is_file()]
    return sum({status.st_ino: status.st_size for status in found}.values())


def _in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
