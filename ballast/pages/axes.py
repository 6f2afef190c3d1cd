"""The axes of a chart in SVG. A style sheet gives the colours."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

LEFT, TOP, RIGHT, BOTTOM = 52, 10, 14, 42  # margins


@dataclass(frozen=True)
class Axis:
    """A linear or logarithmic axis, which maps values to pixels when it is called."""

    low: float
    high: float
    first_pixel: float
    last_pixel: float
    log: bool

    def __call__(self, value: float) -> float:
        low, high, value = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return round(
            self.first_pixel + (value - low) / (high - low) * (self.last_pixel - self.first_pixel), 1
        )

    def ticks(self) -> list[float]:
        """Returns a few round values within the axis's range, to be labelled."""
        round_numbers = [digit * 10.0**power for power in range(-12, 31) for digit in (1, 2, 5)]
        if self.log:
            inside = [value for value in round_numbers if self.low <= value <= self.high]
            tens = [value for value in inside if f"{value:e}".startswith("1")]
            return inside if len(inside) <= 7 else tens[:: 1 + len(tens) // 8]
        step = next(value for value in round_numbers if value >= max(1, (self.high - self.low) / 6))
        return [step * n for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def frame(width: int, height: int, x: Axis, y: Axis, x_label: str, y_label: str, marks: Sequence[str]) -> str:
    """Returns an SVG chart with a grid, tick labels and axis titles around the SVG elements `marks`."""

    def parts() -> Iterator[str]:
        yield f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{y_label} by {x_label}">'
        for tick in y.ticks():
            yield f'<path class="grid" d="M{LEFT} {y(tick)}H{width - RIGHT}"/>'
            yield f'<text x="{LEFT - 6}" y="{y(tick) + 4:.1f}" text-anchor="end">{_label(tick)}</text>'
        for tick in x.ticks():
            yield f'<text x="{x(tick)}" y="{height - BOTTOM + 16}" text-anchor="middle">{tick:g}</text>'
        yield f'<text x="{(width + LEFT) / 2}" y="{height - 6}" text-anchor="middle">{x_label}</text>'
        turn = f"translate(11 {(height - BOTTOM) / 2}) rotate(-90)"
        yield f'<text transform="{turn}" text-anchor="middle">{y_label}</text>'
        yield from marks
        yield "</svg>"

    return "".join(parts())


def _label(tick: float) -> str:
    """Formats a tick's value so that it fits the left margin."""
    return f"{tick:.0e}".replace("e-0", "e-") if 0 < tick < 0.01 else f"{tick:g}"
