"""Turns JSON's dicts and lists back into the dataclasses that `dataclasses.asdict` made them of."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

Typed = TypeVar("Typed")


def from_json(kind: type[Typed], values: Any) -> Typed:
    """Returns `values` as a `kind`, with its nested dataclasses, named tuples and enumerations."""
    result: Typed = _adapter(kind).validate_python(values)  # type: ignore[arg-type]
    return result


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
