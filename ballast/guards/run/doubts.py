"""What a run remembers of its suspicions: those that were dismissed, and a setback that it is waiting out."""

from dataclasses import dataclass, field

from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.detectors import LARGEST_UPDATE, YOUNG

LOOK_EVERY = 20  # steps
_RECOVERING = 0.8  # of the gap at the last deadline


@dataclass
class Setback:
    """A confirmed loss of quality, which is given time to heal by itself."""

    alarm: Alarm
    gap: float  # in the loss, when the deadline was set
    deadline: int  # an age
    next_look: int


@dataclass
class Doubts:
    """Keeps a healthy run from being examined over and over, and times the wait after a setback."""

    quiet_until: dict[Cause, int] = field(default_factory=dict)  # ages
    setback: Setback | None = None
    # What rollbacks that did not help have shown about this run:
    bears_setbacks: bool = False
    borne_update: float = 0.0
    retry_at: int | None = None  # an age from which `borne_update` no longer counts

    def heeds(self, cause: Cause, age: int) -> bool:
        """Returns whether a suspicion of this kind is worth examining."""
        return age >= self.quiet_until.get(cause, 0)

    def dismiss(self, cause: Cause, age: int, interval: int) -> None:
        """Passes over suspicions of this kind for a while. `interval` is that of the restore points."""
        pauses = {Cause.SPIKE: LOOK_EVERY, Cause.RATE: age}
        self.quiet_until[cause], self.setback = age + pauses.get(cause, interval), None

    def is_out_of_patience(self, alarm: Alarm, gap: float, age: int, patience: int) -> bool:
        """Notes a confirmed setback. Returns whether it has lasted `patience` steps without healing."""
        setback = self.setback = self.setback or Setback(alarm, gap, age + patience, age)
        setback.next_look, setback.deadline = age + LOOK_EVERY, min(setback.deadline, age + patience)
        if patience and age >= setback.deadline and 0 < gap < _RECOVERING * setback.gap:
            setback.gap, setback.deadline = gap, age + patience
        return age >= setback.deadline

    def bears_rate(self, age: int) -> bool:
        """Returns whether a lower rate has been tried in vain, and is not yet due to be tried again."""
        return self.borne_update > 0 and (self.retry_at is None or age < self.retry_at)

    def tolerated_update(self, age: int) -> float:
        """Returns the update size above which the rate is suspect."""
        return max(LARGEST_UPDATE, 2 * self.borne_update if self.bears_rate(age) else 0)

    def bear_updates(self, update_size: float, age: int, was_a_tie: bool) -> None:
        """Notes that a lower rate did no better, up to this age, than updates of this size."""
        self.borne_update = update_size
        # Early on, both rates may still be on the same plateau, and trying again costs little.
        self.retry_at = 4 * age if was_a_tie and age <= YOUNG else None

    def start_afresh(self) -> None:
        """Forgets the suspicions about a course that the run has left."""
        self.quiet_until, self.setback = {}, None
