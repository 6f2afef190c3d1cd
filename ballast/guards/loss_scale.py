"""The factor that keeps fp16 gradients from underflowing."""

from collections.abc import Iterator
from typing import Any


class LossScale:
    """torch's GradScaler drops a step that overflows; this lets the guard redo it at a lower scale."""

    _START = 2.0**16
    _LARGEST = 2.0**24
    _STEPS_BEFORE_GROWTH = 2000

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._scale = self._START if enabled else 1.0
        self._good_steps = 0

    def attempts(self) -> Iterator[float]:
        """The scales to try for one step, in order, down to no scaling."""
        scale = self._scale
        while scale > 1:
            yield scale
            scale /= 4
        yield 1.0

    def worked(self, scale: float) -> None:
        self._good_steps = self._good_steps + 1 if scale == self._scale else 0
        self._scale = scale
        if self._enabled and self._good_steps >= self._STEPS_BEFORE_GROWTH:
            self._scale, self._good_steps = min(2 * scale, self._LARGEST), 0

    def state_dict(self) -> dict[str, Any]:
        return {"scale": self._scale, "good_steps": self._good_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scale, self._good_steps = state["scale"], state["good_steps"]
