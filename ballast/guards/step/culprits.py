"""Which items make a step fail, and which of them are left out for good."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from ballast.errors import some_of
from ballast.guards.step.items import Items
from ballast.guards.step.passes import Outcome, Passes


def find_culprits(passes: Passes, items: Items, failure: Outcome, model_was_sound: bool) -> list[int]:
    """None are named when most items fail, since then the model is at fault."""
    culprits = _find_failing(passes, items, failure, model_was_sound)
    rest = [item for item in items.all if item not in culprits]
    if culprits and rest and not items.with_broken_input():
        # Huge outputs cost nothing where they happen to be right, so only a few items may fail of them.
        _, record = passes.run_traced(rest, "fp32")
        if record.output_is_huge():
            return []
    return culprits


def _find_failing(passes: Passes, items: Items, failure: Outcome, model_was_sound: bool) -> list[int]:
    def fails(group: Sequence[int]) -> bool:
        # Batch norm needs two rows, and a second copy of the item brings in no other suspect.
        is_alone = len(group) == 1 and items.has_company(group[0]) and failure.fault != "memory"
        return passes.run([*group] * (1 + is_alone), "fp32").fault is not None

    def confirmed(suspects: Sequence[int]) -> list[int]:
        return [item for item in suspects if fails([item])]

    if len(items.all) == 1:  # the step before is the only evidence about the model
        return items.all if model_was_sound or items.with_broken_input() else []
    limit = len(items.all) // 2
    found = confirmed(items.with_broken_input())
    if not found and len(failure.suspects) <= limit:
        found = confirmed(failure.suspects)
    rest = [item for item in items.all if item not in found]
    if rest and (not found or fails(rest)):
        # Batch norm spreads one item's NaN to all, and a gradient belongs to no item in particular.
        more = bisect(rest, fails, max(0, limit - len(found)))
        return [] if more is None else sorted(found + confirmed(more))
    return found


def bisect(items: Sequence[int], fails: Callable[[Sequence[int]], bool], limit: int) -> list[int] | None:
    """The items that fail on their own, given that all fail together. None if there are more than `limit`."""
    found: list[int] = []
    failing = [items]
    while failing and len(found) <= limit:
        group = failing.pop()
        if len(group) == 1:
            found += group
        else:
            middle = len(group) // 2
            failing += [half for half in (group[middle:], group[:middle]) if fails(half)]
    return found if len(found) <= limit else None


class Quarantine:
    """One failure may be the model's, in a passing state. A second is the item's."""

    _OFFENCES = 2

    def __init__(self, offences: dict[str, int]) -> None:
        self._offences = offences

    def __contains__(self, name: str) -> bool:
        return self._offences.get(name, 0) >= self._OFFENCES

    def __bool__(self) -> bool:
        """Whether it may hold any item."""
        return bool(self._offences)

    def names(self) -> list[str]:
        return sorted(name for name in self._offences if name in self)

    def wind_back(self, offences_then: dict[str, int]) -> str:
        """A model on its way to a rollback fails on sound items. Returns words about those it releases."""
        before = self.names()
        self._offences.clear()
        self._offences.update(offences_then)
        released = [name for name in before if name not in self]
        return f"; released {some_of(released)} from quarantine" if released else ""

    def blame(self, names: Iterable[str]) -> list[str]:
        """Counts an offence for each in `offences`, and returns those that are quarantined as of now."""
        counts = Counter(name for name in names if name not in self)
        for name, count in counts.items():
            self._offences[name] = self._offences.get(name, 0) + count
        return [name for name in counts if name in self]
