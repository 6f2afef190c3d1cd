"""Finds good weights for flashlight's search, by searching a sample of dev again and again.

Its final hypotheses are too much alike to be rescored with weights far from those that found them.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

from ballast.config.schema import DecodeConfig
from ballast.decode.plan import Weights


def climb(config: DecodeConfig, errors_at: Callable[[Weights, float], int]) -> tuple[list[Weights], float]:
    """Walks over the grid from its middle, one axis at a time, until no neighbour has fewer errors.

    Returns that point's weights followed by their neighbours, and its prior weight.
    """
    axes = [sorted(set(axis)) for axis in (config.prior_weights, config.lm_weights, config.word_penalties)]

    @cache
    def errors(point: tuple[int, ...]) -> int:
        prior_weight, *weights = (axis[place] for axis, place in zip(axes, point, strict=True))
        return errors_at(Weights(*weights), prior_weight)

    best, before = tuple(len(axis) // 2 for axis in axes), None
    while best != before:
        before = best
        for number, axis in enumerate(axes):
            line = [(*best[:number], place, *best[number + 1 :]) for place in range(len(axis))]
            close = [line[place] for place in _around(best[number], axis)]
            is_flat = len(set(map(errors, close))) == 1  # as where every word is deleted
            best = min([*close, *line] if is_flat else close, key=errors)
    near = ([axis[p] for p in _around(place, axis)] for axis, place in zip(axes[1:], best[1:], strict=True))
    return [Weights(*pair) for pair in product(*near)], axes[0][best[0]]


def _around(place: int, axis: Sequence[float]) -> list[int]:
    """Returns a place and its neighbours. It comes first, and so wins ties."""
    return [other for other in (place, place - 1, place + 1) if 0 <= other < len(axis)]
