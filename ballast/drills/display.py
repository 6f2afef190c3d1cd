"""The drills' table, and their loss curves as text and as SVG."""

import math
from collections.abc import Iterator, Mapping

from ballast.drills.result import DrillResult
from ballast.drills.setup import Run
from ballast.pages.axes import BOTTOM, LEFT, RIGHT, TOP, Axis, frame
from ballast.storage.events import EventKind

_BARS, _COLUMNS = "▁▂▃▄▅▆▇█", 60
_WIDTH, _HEIGHT, _TITLE = 760, 260, 34
_COLOURS = {"clean": "#888", "guards off": "#d9480f", "guards on": "#2b7bba"}
_STYLE = "text { font: 12px sans-serif } .grid { stroke: #8884 } polyline { fill: none; stroke-width: 1.6 }"


def table(results: Mapping[str, DrillResult]) -> Iterator[str]:
    """Yields the lines of a table with a row for each drill."""
    rows = [("Drill", "Clean", "Guards off", "Guards on", "Result")] + [
        (name, v.clean, v.unguarded, v.guarded, "NOT PASSED" if v.shortfalls else "passed")
        for name, v in results.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def account(name: str, result: DrillResult) -> Iterator[str]:
    """Yields the lines that describe one drill: its loss curves as text, its notes and its shortfalls."""
    yield f"== {name}"
    if bounds := _bounds(result):
        last_step, low, high = bounds
        yield f"Training loss over {last_step} steps, log scale {low:.2g} to {high:.2g}; x is not finite"
        for label, run in result.curves.items():
            cells = [" "] * _COLUMNS
            start = 0
            for step, loss in _points(run):
                end = math.ceil(step / last_step * _COLUMNS)
                level = None if loss is None else math.log(loss / low) / math.log(high / low)
                cells[start:end] = ("x" if level is None else _BARS[round(level * (len(_BARS) - 1))]) * (
                    end - start
                )
                start = end
            yield f"  {label:<11}{''.join(cells).rstrip()}"
    yield from (f"- {note}" for note in result.notes)
    yield from (f"- NOT PASSED: {shortfall}" for shortfall in result.shortfalls)


def plot(results: Mapping[str, DrillResult]) -> str:
    """Returns an SVG image with a panel of loss curves for each drill."""
    panels = [_panel(name, result) for name, result in results.items() if _bounds(result)]
    tall = _HEIGHT + _TITLE
    placed = [f'<g transform="translate(0 {row * tall})">{panel}</g>' for row, panel in enumerate(panels)]
    size = f'width="{_WIDTH}" height="{tall * len(panels)}"'
    background = f'<style>{_STYLE}</style><rect {size} fill="white"/>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{background}{"".join(placed)}</svg>'


def _panel(name: str, result: DrillResult) -> str:
    last_step, low, high = _bounds(result) or (1, 1, 2)
    x = Axis(0, last_step, LEFT, _WIDTH - RIGHT, log=False)
    y = Axis(low / 1.2, high * 1.2, _HEIGHT - BOTTOM, TOP, log=True)
    title, marks = [f'<text x="{LEFT}" y="24" style="font-weight: bold">{name}</text>'], []
    for place, (label, run) in enumerate(result.curves.items()):
        colour, points = _COLOURS[label], _points(run)
        title.append(f'<text x="{220 + 180 * place}" y="24" fill="{colour}">{label}: {run}</text>')
        path = " ".join(f"{x(step)},{y(loss)}" for step, loss in points if loss is not None)
        marks.append(f'<polyline stroke="{colour}" points="{path}"/>')
        remarks = [(event["step"], "rollback") for event in run.of_kind(EventKind.ROLLBACK)]
        for step, remark in remarks + [(step, "not finite") for step, loss in points if loss is None][:1]:
            marks.append(
                f'<path stroke="{colour}" stroke-dasharray="3" d="M{x(step)} {TOP}V{_HEIGHT - BOTTOM}"/>'
            )
            marks.append(
                f'<text transform="translate({x(step) + 4} {TOP}) rotate(90)" fill="{colour}">{remark}</text>'
            )
    chart = frame(_WIDTH, _HEIGHT, x, y, "step", "training loss", marks)
    return f'{"".join(title)}<svg y="{_TITLE}" width="{_WIDTH}" height="{_HEIGHT}">{chart}</svg>'


def _points(run: Run) -> list[tuple[int, float | None]]:
    return [(line["step"], None if line["loss"] is None else max(line["loss"], 1e-4)) for line in run.metrics]


def _bounds(result: DrillResult) -> tuple[int, float, float] | None:
    """Returns the last step and the range of the loss axis, or None if no loss is finite."""
    points = [point for run in result.curves.values() for point in _points(run)]
    losses = [loss for _, loss in points if loss is not None]
    return (max(step for step, _ in points), min(losses), max(*losses, 2 * min(losses))) if losses else None
