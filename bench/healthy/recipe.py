"""A run of Ballast's trainer that is sound without the guards."""

from collections.abc import Callable
from dataclasses import dataclass

from healthy.corpora import Corpora, Prepared


@dataclass(frozen=True)
class Recipe:
    """A corpus, and the settings that differ from those it was prepared with."""

    name: str
    corpus: Callable[[Corpora], Prepared]
    overrides: str
    workers: int = 1
    needs_mini: bool = False


def model(name: str, **options: int) -> str:
    """Returns the overrides that choose a model."""
    return f"model.class={name} model.options={options}"
