"""The base of the enumerations that are stored as words."""

from enum import Enum


class Label(str, Enum):
    """An enumeration whose members print, compare and serialise as their values, as 3.11's StrEnum does."""

    def __str__(self) -> str:
        return self.value
