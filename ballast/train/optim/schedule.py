"""The learning rate over the run."""

import math

from ballast.config.schema import GroupConfig, OptimConfig


def learning_rate(config: OptimConfig, progress: float) -> float:
    """Returns the rate when a share `progress` of all training audio has been seen.

    The schedule follows audio and not steps, so that neither workers nor batch size move its curve.
    """
    if progress < config.warmup_share:
        return config.lr * progress / config.warmup_share
    decayed = (progress - config.warmup_share) / (1 - config.warmup_share) if config.warmup_share < 1 else 0
    heights = {"cosine": (1 + math.cos(math.pi * decayed)) / 2, "linear": 1 - decayed, "none": 1.0}
    return config.lr * (config.final_lr_share + (1 - config.final_lr_share) * heights[config.decay])


def group_rate(config: OptimConfig, group: GroupConfig, progress: float) -> float:
    """Returns the rate of a parameter group, whose schedule spans the training that follows its start."""
    if progress < group.start_share:
        return 0.0
    own = config.model_copy(update=group.model_dump(include={"warmup_share", "decay"}, exclude_none=True))
    return group.lr_scale * learning_rate(own, (progress - group.start_share) / (1 - group.start_share))
