"""Parses the cells of a list that say which part of a recording a row means: times and channels."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

from ballast.data.corpus.sources.columns import Column, how_to_say
from ballast.errors import InputError

_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)")
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_LOWEST_RATE = 4000


def parse_time(cell: str, unit: str = "") -> float | None:
    """Parses a number, perhaps with a decimal comma, or a clock time such as 1:02:03.5. Else returns None."""
    cell = unicodedata.normalize("NFKC", cell)
    if unit in ("", "seconds"):  # in other units, a comma more likely separates thousands
        if clock := _CLOCK.fullmatch(cell):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
        cell = cell.replace(",", ".")
    try:
        return number if math.isfinite(number := float(cell)) else None
    except ValueError:
        return None


def infer_unit(times: Iterable[Mapping[str, float]]) -> str:
    """Returns the unit of starts and ends that agrees with their rows' durations in seconds, if any."""
    ratios = [(t["end"] - t["start"]) / t["duration"] for t in times if len(t) == 3 and t["duration"] > 0]
    ratio = median(ratios) if ratios else 1
    return "samples" if ratio >= _LOWEST_RATE else "ms" if 900 < ratio < 1100 else "seconds"


def channel_reader(
    column: Column, cells: Sequence[tuple[str, int]], source: str
) -> Callable[[str], int | None]:
    """Returns a function that gives a cell's channel, counted from 0, or None if it names none.

    `cells` are those of the recordings with several channels, each with their number.
    """
    numbers = {(int(float(cell)), count) for cell, count in cells if _is_number(cell)}
    used = {number for number, _ in numbers}
    if column.unit:
        first = int(column.unit.removeprefix("from_"))
    elif 0 in used or not used:
        first = 0
    elif 1 in used and any(number == count for number, count in numbers):
        first = 1
    else:
        raise InputError(
            f"the column {column.name} of {source} may count channels from 0 or from 1, or give their "
            f"number; {how_to_say([column.name], 'channel_from_1')}, or channel_from_0, or ignore."
        )

    def read(cell: str) -> int | None:
        if _is_number(cell) and float(cell) >= first:
            return int(float(cell)) - first
        return _SIDES.get(cell.lower())

    return read


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\d{1,2}(\.0)?", cell))  # as pandas writes a column that has gaps
