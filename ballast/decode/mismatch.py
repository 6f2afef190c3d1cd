"""How badly a transcript fits its audio, as judged by a model that may have been trained on it."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ballast.criteria.frames import Target, ctc_min_frames
from ballast.criteria.viterbi import forced_path

# A model learns wrong labels by heart, but only at the tempos that it was trained on.
_OTHER_TEMPOS = (0.75, 1.3)
_FLOOR = -30.0  # so that one token that the model has never seen cannot outweigh a whole wrong sentence


def at_other_tempos(features: np.ndarray) -> list[np.ndarray]:
    """Returns a slower and a faster copy of features (T, F), or no copies if there are no frames."""
    if not len(features):
        return []
    bins = torch.tensor(features, dtype=torch.float32).T[None]  # (1, F, T)
    sizes = [math.ceil(len(features) / tempo) for tempo in _OTHER_TEMPOS]
    return [F.interpolate(bins, size, mode="linear", align_corners=True)[0].T.numpy() for size in sizes]


def floored(log_probs: Tensor) -> Tensor:
    """Returns log probabilities in which NaN and very low values are replaced by a floor."""
    return log_probs.nan_to_num(_FLOOR).clamp_min(_FLOOR)


def mismatch(views: Sequence[Tensor], target: Target, first_score: float | None = None) -> float:
    """Returns how badly `target` fits an utterance, as a cost per token. It is 0 for a perfect fit.

    `views` are log probabilities (T, V) of the utterance at several tempos, of which at least one is long
    enough. The square roots of their costs are averaged, so that failing at every tempo counts for more than
    failing badly at one. `first_score` is that of the first view's forced path, if it has been found.
    """
    costs = [
        _cost_per_token(floored(view), target, None if place else first_score)
        for place, view in enumerate(views)
        if len(view) >= ctc_min_frames(target)
    ]
    return fmean(map(math.sqrt, costs)) ** 2


def _cost_per_token(log_probs: Tensor, target: Target, score: float | None) -> float:
    """Returns by how much the best path's log probability exceeds the forced alignment's, per token."""
    best, classes = log_probs.max(dim=-1)
    heard = int(classes.unique_consecutive().count_nonzero())
    score = forced_path(log_probs.numpy(), target)[1] if score is None else score
    return max(0.0, best.double().sum().item() - score) / (1 + max(len(target), heard))
