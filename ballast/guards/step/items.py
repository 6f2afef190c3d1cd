"""The items of batches of any shape, so that a step can be redone on some of them."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from torch import Tensor


class Items:
    """Numbers the items of a step's batches from 0.

    A batch is a tensor, or tuples, lists, mappings and dataclasses of them, with one item per row. A batch
    of another layout may have `__len__` and `select_items(rows)`. Any other counts as a single item.
    """

    def __init__(self, batches: Sequence[Any]) -> None:
        self._batches = batches
        ends = [0, *accumulate(map(_count, batches))]
        self._spans = [range(start, end) for start, end in pairwise(ends)]
        self.all = list(range(ends[-1]))

    def by_batch(self, items: Sequence[int]) -> list[list[int]]:
        """Groups items by the batch that they come from, and leaves out the batches that have none."""
        return [part for span in self._spans if (part := [item for item in items if item in span])]

    def take(self, part: Sequence[int]) -> Any:
        """Returns a batch of these items, which must all come from the same batch."""
        batch, span = next(
            pair for pair in zip(self._batches, self._spans, strict=True) if part[0] in pair[1]
        )
        if list(part) == list(span):
            return batch
        rows = [item - span.start for item in part]
        if hasattr(batch, "select_items"):
            return batch.select_items(rows)
        return _select(batch, rows, len(span), outermost=True)

    def has_company(self, item: int) -> bool:
        """Returns whether the item's batch holds other items too."""
        return any(item in span and len(span) > 1 for span in self._spans)

    def with_broken_input(self) -> list[int]:
        """Returns the items whose input holds NaN or plus infinity.

        Minus infinity does not count, since masks are made of it.
        """
        return [item for item in self.all if any(map(is_nan_or_plus_inf, tensors_in(self.take([item]))))]


def is_nan_or_plus_inf(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and not bool((tensor < float("inf")).all())


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yields every tensor in a nest of tuples, lists, mappings and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    for child in _children(value):
        yield from tensors_in(child)


def _children(value: Any) -> Sequence[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return value if isinstance(value, list | tuple) else ()


def _count(batch: Any) -> int:
    if hasattr(batch, "select_items"):
        return len(batch)
    sizes = {len(tensor) for tensor in tensors_in(batch) if tensor.ndim}
    return sizes.pop() if len(sizes) == 1 else 1


def _select(value: Any, rows: list[int], count: int, outermost: bool = False) -> Any:
    if isinstance(value, Tensor):
        return value[rows] if value.ndim else value
    pick: Callable[[Any], Any] = lambda child: _select(child, rows, count)  # noqa: E731
    if isinstance(value, Mapping):
        return type(value)({key: pick(child) for key, child in value.items()})  # type: ignore[call-arg]
    if dataclasses.is_dataclass(value):
        selected = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(selected, field.name, pick(getattr(value, field.name)))
        return selected
    if not isinstance(value, list | tuple):
        return value
    if hasattr(value, "_fields"):
        return type(value)(*map(pick, value))
    if len(value) == count and not outermost and next(tensors_in(value), None) is None:
        return type(value)(value[row] for row in rows)  # one name or label per item
    return type(value)(map(pick, value))
