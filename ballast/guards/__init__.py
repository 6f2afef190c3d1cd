"""Guards for a training step. They know nothing of speech or recipes, and import only torch."""

from ballast.guards.guard import Guard, StepResult

__all__ = ["Guard", "StepResult"]
