"""How large a gradient may be."""

import statistics
from collections import deque
from typing import Any

FIXED_CLIP = 5.0


class AdaptiveClip:
    """Twice the median of recent gradient norms. A median is not moved by the spikes that it must catch."""

    _WINDOW = 100
    _ENOUGH = 10
    _FACTOR = 2.0

    def __init__(self) -> None:
        self._norms: deque[float] = deque(maxlen=self._WINDOW)

    @property
    def limit(self) -> float:
        return (
            self._FACTOR * statistics.median(self._norms) if len(self._norms) >= self._ENOUGH else FIXED_CLIP
        )

    def observe(self, norm: float) -> None:
        if norm > 0:  # a median of zero would clip every later gradient to nothing
            self._norms.append(norm)

    def state_dict(self) -> dict[str, Any]:
        return {"norms": list(self._norms)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._norms = deque(state["norms"], maxlen=self._WINDOW)
