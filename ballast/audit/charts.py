"""The report's two kinds of chart, as inline SVG that takes its colours from the page."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from ballast.pages.axes import BOTTOM, LEFT, RIGHT, TOP, Axis, frame

_BINS = 30


def histogram(kept: Mapping[float, int], dropped: Mapping[float, int], label: str, log: bool) -> str:
    """Returns an SVG histogram with the dropped utterances stacked on the kept ones, from counts by value."""
    values = [*kept, *dropped]
    if not values:
        return ""
    low, high = (min(values) / 1.5, max(values) * 1.5) if log else (min(values) - 3, max(values) + 3)
    edges = np.geomspace(low, high, _BINS + 1) if log else np.linspace(low, high, _BINS + 1)
    below, above = (
        np.histogram(list(group), edges, weights=np.array(list(group.values()), int))[0].tolist()
        for group in (kept, dropped)
    )
    width, height = 360, 230
    x = Axis(low, high, LEFT, width - RIGHT, log)
    y = Axis(0, max(map(sum, zip(below, above, strict=True))), height - BOTTOM, TOP + 3, log=False)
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
    return frame(width, height, x, y, label, "utterances", bars)


def feasibility_plot(points: Sequence[tuple[str, int, int, bool]]) -> str:
    """Returns an SVG scatter plot of the frames that utterances need against those that they have.

    Each point is (id, frames that it has, frames that it needs, whether it is kept).
    """
    if not points:
        return ""
    counts = [max(1, count) for _, has, needs, _ in points for count in (has, needs)]
    low, high, width, height = min(counts) / 1.4, max(counts) * 1.4, 760, 400
    x, y = (
        Axis(low, high, LEFT, width - RIGHT, log=True),
        Axis(low, high, height - BOTTOM, TOP, log=True),
    )
    marks = [
        f'<path class="beyond" d="M{x(low)} {y(low)}L{x(high)} {y(high)}H{x(low)}z"/>',
        f'<path class="limit" d="M{x(low)} {y(low)}L{x(high)} {y(high)}"/>',
        f'<text x="{LEFT + 10}" y="{TOP + 18}">Above the line, no alignment exists</text>',
    ]
    for utt, has, needs, kept in sorted(points, key=lambda point: not point[3]):
        style = 'class="kept dot" r="2.5"' if kept else 'class="dropped" r="3.5"'
        title = f"<title>{escape(utt)}: needs {needs}, has {has}</title>"
        marks.append(f'<circle {style} cx="{x(max(1, has))}" cy="{y(needs)}">{title}</circle>')
    return frame(width, height, x, y, "frames after subsampling", "tokens + repeats", marks)
