"""Guards for a training loop. They know nothing of speech or recipes, and import only torch."""

from ballast.errors import GaveUp
from ballast.guards.guard import Guard, StepResult
from ballast.guards.step.stepper import Event

__all__ = ["Event", "GaveUp", "Guard", "StepResult"]
