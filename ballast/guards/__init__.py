"""Guards for a training loop. They know nothing of speech or recipes, and import only torch."""

from ballast.errors import GaveUp
from ballast.guards.guard import Event, Guard, StepResult

__all__ = ["Event", "GaveUp", "Guard", "StepResult"]
