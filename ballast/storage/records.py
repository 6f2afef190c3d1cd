"""Turns dataclasses into JSON, and JSON or the result of `dataclasses.asdict` back into dataclasses."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

Typed = TypeVar("Typed")


def from_json(kind: type[Typed], values: Any) -> Typed:
    """Returns `values` as a `kind`, with its nested dataclasses, named tuples and enumerations."""
    result: Typed = _adapter(kind).validate_python(values)  # type: ignore[arg-type]
    return result


def to_json(record: object) -> bytes:
    return _adapter(type(record)).dump_json(record)  # type: ignore[arg-type]


def parse_json(kind: type[Typed], text: bytes) -> Typed:
    """Reads what `to_json` made of a `kind`."""
    result: Typed = _adapter(kind).validate_json(text)  # type: ignore[arg-type]
    return result


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
