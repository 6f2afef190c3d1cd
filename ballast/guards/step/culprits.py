"""Finds the items that make a step fail."""

from collections.abc import Callable, Sequence

from ballast.guards.step.items import Items
from ballast.guards.step.passes import CheckedPasses
from ballast.guards.step.results import Fault, PassResult


def find_culprits(
    passes: CheckedPasses, items: Items, failure: PassResult, model_was_sound: bool
) -> list[int]:
    """Returns the items that fail on their own. If most do, the model is at fault, and it returns none."""
    culprits = _find_failing(passes, items, failure, model_was_sound)
    rest = [item for item in items.all if item not in culprits]
    if culprits and rest and not items.with_broken_input():
        # Huge outputs cost nothing where they happen to be right, so only a few items may fail of them.
        _, record = passes.run_traced(rest, "fp32")
        if record.output_is_huge():
            return []
    return culprits


def _find_failing(
    passes: CheckedPasses, items: Items, failure: PassResult, model_was_sound: bool
) -> list[int]:
    def fails(group: Sequence[int]) -> bool:
        # Batch norm needs two rows, and a second copy of the item brings in no other suspect.
        is_alone = len(group) == 1 and items.has_company(group[0]) and failure.fault is not Fault.MEMORY
        return passes.run([*group, *group] if is_alone else list(group), "fp32").fault is not None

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
    """Returns the items that fail on their own, given that all fail together; None if over `limit` do."""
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
