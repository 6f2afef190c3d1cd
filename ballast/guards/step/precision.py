"""The precision of a step, and the factor that keeps fp16 gradients from underflowing."""

from collections.abc import Iterator
from dataclasses import dataclass

from ballast.guards.budget import Budget

PRECISIONS = ("fp32", "bf16", "fp16")
_FIRST_SCALE, _LARGEST_SCALE = 2.0**16, 2.0**24
_STEPS_BEFORE_GROWTH = 2000
_RESCUES = Budget(size=4, steps_per_refill=50)


@dataclass
class Precision:
    """The precision in use, and its loss scale.

    torch's GradScaler drops a step that overflows. This class lets the guards redo it at a lower scale.
    """

    name: str
    scale: float = 1.0
    good_steps: int = 0  # in a row, at this scale
    rescues: float = 0.0  # steps that had to be redone in fp32, as spent of their budget

    @classmethod
    def named(cls, name: str, has_cudnn_rnn: bool = False) -> "Precision":
        """Returns a precision at its first scale. Autocast runs cuDNN's RNNs in fp16 even under bf16."""
        if name not in PRECISIONS:
            raise ValueError(f"precision should be one of {', '.join(PRECISIONS)}, not {name!r}")
        return cls(name, _FIRST_SCALE if name == "fp16" or (name == "bf16" and has_cudnn_rnn) else 1.0)

    def scales(self) -> Iterator[float]:
        """Yields the loss scales to try for one step, in order, down to no scaling."""
        scale = self.scale
        while scale > 1:
            yield scale
            scale /= 4
        yield 1.0

    def note_success(self, scale: float) -> None:
        """Keeps the scale at which a step worked, and doubles one that has worked for long."""
        self.rescues = _RESCUES.refilled(self.rescues)
        self.good_steps = self.good_steps + 1 if scale == self.scale else 0
        self.scale = scale
        if (self.name == "fp16" or scale > 1) and self.good_steps >= _STEPS_BEFORE_GROWTH:
            self.scale, self.good_steps = min(2 * scale, _LARGEST_SCALE), 0

    def note_rescue(self) -> None:
        """Counts a step that worked only in fp32, and switches to fp32 for good if that happens often."""
        if _RESCUES.allows(self.rescues):
            self.rescues += 1
        else:
            self.use_fp32()

    def use_fp32(self) -> None:
        self.name, self.scale = "fp32", 1.0
