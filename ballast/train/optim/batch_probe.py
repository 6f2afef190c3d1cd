"""train.fit_batch: the largest batch, up to train.batch_seconds, that the device has memory for."""

import math
from collections.abc import Callable

import numpy as np
import torch

from ballast.config.schema import Config
from ballast.data.batches.batch import Batch
from ballast.data.batches.padding import pad_features
from ballast.data.features.feature_set import load_features
from ballast.data.features.index import Index
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import load_weights
from ballast.storage.tensors import copy_to_host
from ballast.system import devices, memory
from ballast.train.optim.objective import Objective, StepLoss

_MARGIN = 0.9  # for fragmentation, and for NCCL's buffers
_RESOLUTION = 1.05
_COPIES_OF_WEIGHTS = 7  # beside the gradients: the optimizer's two, the guard's, and four for averaging


def fit_batch_seconds(
    config: Config, model: AcousticModel, objective: Objective, data: Index, device: torch.device
) -> float:
    """Returns the seconds of audio that a batch may have. It changes no weight.

    It tries batches of the longest utterance, and of the one with the most tokens a second.
    """
    tokens = np.diff(data.targets.edges)[data.target_of]
    rows = {int(data.frames.argmax()), int((tokens / data.frames).argmax())}
    weights, per_second = copy_to_host(model.state_dict()), data.front_end.frames_per_second
    longest = float(data.frames.max()) / per_second
    model.to(device).train()
    reserve = torch.empty(_COPIES_OF_WEIGHTS * sum(w.numel() for w in model.parameters()), device=device)

    def take_step(row: int, seconds: float) -> None:
        count = max(1, int(seconds * per_second / data.frames[row]))
        one, length = pad_features([load_features(data.example(row))])
        views = tuple(one.to(device).repeat(count, 1, 1) for _ in range(objective.views))
        batch = Batch([data.id(row)] * count, views, length.repeat(count), [data.target(row)] * count, 0)
        with devices.autocast(device, config.train.precision):
            loss = StepLoss(model, objective, [batch])(batch).mean()
        loss.backward()

    def fits(seconds: float) -> bool:
        try:
            for row in rows:
                take_step(row, seconds)
            return True
        except (RuntimeError, MemoryError) as error:
            # An error that a smaller batch was spared is one of memory.
            if not memory.is_out_of_memory(error, is_likely=seconds > longest):
                raise
        finally:
            model.zero_grad(set_to_none=True)
        memory.release_memory(device)
        return False

    seconds = _search(fits, longest, config.train.batch_seconds / _MARGIN)
    del reserve
    memory.release_memory(device)
    load_weights(model, weights)
    if seconds is None:
        raise InputError(
            f"{data.id(int(data.frames.argmax()))}, of {longest:.1f} s, does not fit in memory even alone; "
            "cut it into segments, or use a smaller model."
        )
    return min(config.train.batch_seconds, math.ceil(10 * _MARGIN * seconds) / 10)


def _search(fits: Callable[[float], bool], least: float, most: float) -> float | None:
    """Returns the largest size that fits.

    It searches from below, so no trial more than doubles what fitted.
    """
    if not fits(least):
        return None
    low, high = least, math.inf
    while low < most and high > _RESOLUTION * low:
        trial = min(most, 2 * low, (low + high) / 2)
        low, high = (trial, high) if fits(trial) else (low, trial)
    return low
