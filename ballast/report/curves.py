"""Draws the training curves, with marks for the switch to stage 6 and for the guards' events."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape

from ballast.pages.axes import BOTTOM, LEFT, RIGHT, TOP, Axis, frame
from ballast.storage.events import EventKind, Record, describe_event

GUARD_EVENTS = (
    EventKind.DROP,
    EventKind.SKIP,
    EventKind.QUARANTINE,
    EventKind.PRECISION,
    EventKind.MEMORY,
    EventKind.ROLLBACK,
    EventKind.UNDO,
    EventKind.RATE,
    EventKind.NOT_LEARNING,
    EventKind.GIVE_UP,
    EventKind.EXCLUDE_WORKER,
    EventKind.REJECT_ROUND,
    EventKind.RESTART,
    EventKind.CHECKPOINT_DAMAGED,
    EventKind.SNAPSHOT_LOST,
)
_WIDTH, _HEIGHT, _POINTS = 540, 240, 400
Points = list[tuple[int, float]]


def draw_curves(metrics: Sequence[Record], events: Sequence[Record]) -> str:
    """Returns SVG charts of the loss, the dev token error, the learning rate and the gradient norm."""
    dev = [event for event in events if event["kind"] == EventKind.DEV]
    x = Axis(
        0, max([1, *(record["step"] for record in [*metrics, *events])]), LEFT, _WIDTH - RIGHT, log=False
    )
    marks = list(_marks(events, x))
    return "".join(
        _chart(label, lines, x, marks)
        for label, lines in [
            ("loss per token", {"train": _points(metrics, "loss"), "dev": _points(dev, "loss")}),
            ("dev token error, %", {"dev": _points(dev, "error", floor=0.1)}),
            ("learning rate", {"train": _points(metrics, "lr")}),
            ("gradient norm", {"train": _points(metrics, "grad_norm")}),
        ]
    )


def _points(records: Sequence[Record], key: str, floor: float = 0.0) -> Points:
    """Returns the step and the value of `key` for each record, thinned in a way that keeps the peaks.

    After a run was killed and resumed, some steps appear twice. The later line counts.
    """
    latest: list[Record] = []
    for record in records:
        while latest and latest[-1]["step"] >= record["step"]:
            latest.pop()
        latest.append(record)
    points = [
        (r["step"], max(r[key], floor)) for r in latest if r[key] is not None and max(r[key], floor) > 0
    ]
    size = 1 + len(points) // _POINTS
    return [max(points[start : start + size], key=lambda p: p[1]) for start in range(0, len(points), size)]


def _marks(events: Sequence[Record], x: Axis) -> Iterator[str]:
    """Yields a vertical SVG line for the switch to stage 6, and for each event of the guards.

    Events that fall on one pixel share a mark.
    """
    groups = defaultdict(list)
    for event in events:
        if event["kind"] in GUARD_EVENTS or event.get("phase") == "parallel":
            groups["switch" if event["kind"] == EventKind.PHASE else "guard", round(x(event["step"]))].append(
                event
            )
    for (name, pixel), group in groups.items():
        title = escape(describe_event(group[0]))
        if len(group) > 1:
            title += f" (and {len(group) - 1} more)"
        yield f'<path class="{name}" d="M{pixel} {TOP}V{_HEIGHT - BOTTOM}"><title>{title}</title></path>'


def _chart(label: str, lines: dict[str, Points], x: Axis, marks: list[str]) -> str:
    if not (values := [value for points in lines.values() for _, value in points]):
        return ""
    y = Axis(min(values) / 1.5, max(values) * 1.5, _HEIGHT - BOTTOM, TOP, log=True)
    drawn = [
        # The first point twice, so that a line of one point shows as a dot.
        f'<polyline class="{name}" points="{" ".join(f"{x(s)},{y(v)}" for s, v in points[:1] + points)}"/>'
        for name, points in lines.items()
    ]
    return frame(_WIDTH, _HEIGHT, x, y, "step", label, marks + drawn)
