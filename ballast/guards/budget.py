"""Limits how often a response to trouble may be used."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """An allowance that healthy steps refill, so that rare faults never add up to the end of a long run.

    Its user stores how much has been spent, and adds 1 for each use.
    """

    size: int
    steps_per_refill: int

    def allows(self, spent: float) -> bool:
        """Returns whether there is enough left for one more use."""
        return spent + 1 <= self.size

    def refilled(self, spent: float) -> float:
        """Returns what counts as spent after one healthy step."""
        return max(0.0, spent - 1 / self.steps_per_refill)
