"""The items that are left out of training for good."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ballast.errors import some_of

_FAILURES = 2  # the first may be the model's, in a passing state


@dataclass
class Quarantine:
    """Counts how often each item has made a step fail. It contains those that have done so twice."""

    failures: dict[str, int] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return self.failures.get(name, 0) >= _FAILURES

    def names(self) -> list[str]:
        return sorted(name for name in self.failures if name in self)

    def blame(self, names: Iterable[str]) -> list[str]:
        """Counts a failure for each of `names`, and returns those that this puts in quarantine."""
        counts = Counter(name for name in names if name not in self)
        for name, count in counts.items():
            self.failures[name] = self.failures.get(name, 0) + count
        return [name for name in counts if name in self]

    def describe_release(self, then: "Quarantine") -> str:
        """Returns a clause that names the items that rewinding to `then` releases, or '' for none."""
        released = [name for name in self.names() if name not in then]
        return f"; released {some_of(released)} from quarantine" if released else ""

    def rewind(self, then: "Quarantine") -> None:
        """Forgets the failures since `then`, as a model on its way to a rollback fails on sound items."""
        self.failures = dict(then.failures)
