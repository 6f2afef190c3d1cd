"""Chooses how many steps each worker takes between two averages."""

from ballast.config.schema import ParallelConfig

SHORTEST, LONGEST = 2, 8  # steps
# Workers learn from each other only when they average, and a run with few averages ends on a worse model.
_ROUNDS = 300
_STEPS_OF_ALL = 16  # a round that is no longer than this did little harm, even in a short run


def choose_period(config: ParallelConfig, workers: int, steps: float) -> int:
    """Returns `parallel.period`, or else one that suits a run of that many steps of all workers together."""
    of_all = max(_STEPS_OF_ALL, steps / _ROUNDS)
    return config.period or min(LONGEST, max(SHORTEST, int(of_all / workers)))
