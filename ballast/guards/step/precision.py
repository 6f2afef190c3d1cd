"""The precision of a step, and the factor that keeps fp16 gradients from underflowing."""

from collections.abc import Iterator
from typing import Any

from ballast.guards.budget import Budget

PRECISIONS = ("fp32", "bf16", "fp16")


class Precision:
    """torch's GradScaler drops a step that overflows; this lets the guard redo it at a lower scale."""

    _FIRST_SCALE = 2.0**16
    _LARGEST_SCALE = 2.0**24
    _STEPS_BEFORE_GROWTH = 2000

    def __init__(self, name: str) -> None:
        if name not in PRECISIONS:
            raise ValueError(f"precision should be one of {', '.join(PRECISIONS)}, not {name!r}")
        self.name = name
        self._scale = self._FIRST_SCALE if name == "fp16" else 1.0
        self._good_steps = 0
        self._rescues = Budget(size=4, steps_per_refill=50)

    def scales(self) -> Iterator[float]:
        """The loss scales to try for one step, in order, down to no scaling."""
        scale = self._scale
        while scale > 1:
            yield scale
            scale /= 4
        yield 1.0

    def worked(self, scale: float) -> None:
        self._rescues.refill()
        self._good_steps = self._good_steps + 1 if scale == self._scale else 0
        self._scale = scale
        if self.name == "fp16" and self._good_steps >= self._STEPS_BEFORE_GROWTH:
            self._scale, self._good_steps = min(2 * scale, self._LARGEST_SCALE), 0

    def needed_fp32(self) -> None:
        """Switches to fp32 for good once that happens often."""
        if not self._rescues.spend():
            self.use_fp32()

    def use_fp32(self) -> None:
        self.name, self._scale = "fp32", 1.0

    def state_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "scale": self._scale,
            "good_steps": self._good_steps,
            "rescues": self._rescues.spent,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.name, self._scale, self._good_steps = state["name"], state["scale"], state["good_steps"]
        self._rescues.spent = state["rescues"]
