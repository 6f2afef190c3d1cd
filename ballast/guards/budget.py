"""How often a response may be used."""

from dataclasses import dataclass


@dataclass
class Budget:
    """Refills with healthy steps, so that rare faults never add up to the end of a long run."""

    size: int
    steps_per_refill: int
    spent: float = 0.0

    def spend(self) -> bool:
        """Returns whether there was anything left to spend."""
        if self.spent + 1 > self.size:
            return False
        self.spent += 1
        return True

    def refill(self, steps: int = 1) -> None:
        self.spent = max(0.0, self.spent - steps / self.steps_per_refill)
