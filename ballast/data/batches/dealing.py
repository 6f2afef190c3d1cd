"""Deals the batches of a round to the workers, so that all finish at about the same time."""

from collections.abc import Sequence


def deal(costs: Sequence[int], workers: int, period: int) -> list[list[int]]:
    """Returns the indices of the steps that each worker takes, given the cost of each step.

    In each turn the workers share the next `workers` steps, and the dearest goes to the one that has had the
    least work in this round of `period` turns. A round's first turn, and a turn without a step for everyone,
    go by rank. So the deal of a list begins with the deal of its first whole turns.
    """
    hands: list[list[int]] = [[] for _ in range(workers)]
    loads = [0] * workers
    for turn, first in enumerate(range(0, len(costs), workers)):
        steps, ranks = list(range(first, min(first + workers, len(costs)))), list(range(workers))
        if turn % period == 0:
            loads = [0] * workers
        elif len(steps) == workers:
            steps.sort(key=costs.__getitem__, reverse=True)
            ranks.sort(key=loads.__getitem__)
        for rank, step in zip(ranks, steps, strict=False):
            hands[rank].append(step)
            loads[rank] += costs[step]
    return hands
