"""The report's two kinds of chart, as inline SVG that takes its colours from the page."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

_LEFT, _TOP, _RIGHT, _BOTTOM = 52, 10, 14, 42
_BINS = 30


@dataclass(frozen=True)
class _Axis:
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
        round_numbers = [digit * 10.0**power for power in range(-4, 9) for digit in (1, 2, 5)]
        if self.log:
            inside = [value for value in round_numbers if self.low <= value <= self.high]
            return inside if len(inside) <= 7 else [value for value in inside if math.log10(value) % 1 == 0]
        step = next(value for value in round_numbers if value >= max(1, (self.high - self.low) / 6))
        return [step * n for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def histogram(kept: Sequence[float], dropped: Sequence[float], label: str, log: bool) -> str:
    values = [*kept, *dropped]
    if not values:
        return ""
    low, high = (min(values) / 1.5, max(values) * 1.5) if log else (min(values) - 3, max(values) + 3)
    edges = np.geomspace(low, high, _BINS + 1) if log else np.linspace(low, high, _BINS + 1)
    below, above = (np.histogram(group, edges)[0].tolist() for group in (kept, dropped))
    width, height = 360, 230
    x = _Axis(low, high, _LEFT, width - _RIGHT, log)
    y = _Axis(0, max(map(sum, zip(below, above, strict=True))), height - _BOTTOM, _TOP + 3, log=False)
    bars = []
    for left, right, *counts in zip(edges, edges[1:], below, above, strict=False):
        top = y(0)
        for name, count in zip(("kept", "dropped"), counts, strict=True):
            if count:
                tall = max(3.0, y(0) - y(count))  # a single outlier must show
                top -= tall
                box = f'x="{x(left)}" y="{top:.1f}" width="{x(right) - x(left) - 1:.1f}" height="{tall:.1f}"'
                bars.append(
                    f'<rect class="{name}" {box}><title>{count} from {left:.3g} to {right:.3g}</title></rect>'
                )
    return _frame(width, height, x, y, label, "utterances", bars)


def feasibility_plot(points: Sequence[tuple[str, int, int, bool]]) -> str:
    """Each point is (id, frames that it has, frames that it needs, whether it is kept)."""
    if not points:
        return ""
    counts = [max(1, count) for _, has, needs, _ in points for count in (has, needs)]
    low, high, width, height = min(counts) / 1.4, max(counts) * 1.4, 760, 400
    x, y = (
        _Axis(low, high, _LEFT, width - _RIGHT, log=True),
        _Axis(low, high, height - _BOTTOM, _TOP, log=True),
    )
    marks = [
        f'<path class="beyond" d="M{x(low)} {y(low)}L{x(high)} {y(high)}H{x(low)}z"/>',
        f'<path class="limit" d="M{x(low)} {y(low)}L{x(high)} {y(high)}"/>',
        f'<text x="{_LEFT + 10}" y="{_TOP + 18}">Above the line, no alignment exists</text>',
    ]
    for utt, has, needs, kept in sorted(points, key=lambda point: not point[3]):
        style = 'class="kept dot" r="2.5"' if kept else 'class="dropped" r="3.5"'
        title = f"<title>{escape(utt)}: needs {needs}, has {has}</title>"
        marks.append(f'<circle {style} cx="{x(max(1, has))}" cy="{y(needs)}">{title}</circle>')
    return _frame(width, height, x, y, "frames after subsampling", "tokens + repeats", marks)


def _frame(
    width: int, height: int, x: _Axis, y: _Axis, x_label: str, y_label: str, marks: Sequence[str]
) -> str:
    def parts() -> Iterator[str]:
        yield f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{y_label} by {x_label}">'
        for tick in y.ticks():
            yield f'<path class="grid" d="M{_LEFT} {y(tick)}H{width - _RIGHT}"/>'
            yield f'<text x="{_LEFT - 6}" y="{y(tick) + 4:.1f}" text-anchor="end">{tick:g}</text>'
        for tick in x.ticks():
            yield f'<text x="{x(tick)}" y="{height - _BOTTOM + 16}" text-anchor="middle">{tick:g}</text>'
        yield f'<text x="{(width + _LEFT) / 2}" y="{height - 6}" text-anchor="middle">{x_label}</text>'
        turn = f"translate(11 {(height - _BOTTOM) / 2}) rotate(-90)"
        yield f'<text transform="{turn}" text-anchor="middle">{y_label}</text>'
        yield from marks
        yield "</svg>"

    return "".join(parts())
