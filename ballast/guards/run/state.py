"""The state of the guards of a run, which each restore point holds a copy of."""

from dataclasses import dataclass, field, fields
from typing import Any

from ballast.guards.run.quarantine import Quarantine
from ballast.guards.run.supervisor import Supervisor


@dataclass(frozen=True)
class GuardState:
    """What the rollback engine needs. A subclass may add parts: dataclasses with a method `rewind(then)`."""

    supervisor: Supervisor = field(default_factory=Supervisor)
    quarantine: Quarantine = field(default_factory=Quarantine)

    def rewind(self, then: Any) -> None:
        """Rolls back to `then`, in place. Each part decides what of itself goes back."""
        for part in fields(self):
            getattr(self, part.name).rewind(getattr(then, part.name))

    def take_up(self, then: Any) -> None:
        """Undoes a rollback, by going on from the abandoned state `then` as if it had never been left."""
        self.supervisor.take_up(then.supervisor)
        self.quarantine.rewind(then.quarantine)
