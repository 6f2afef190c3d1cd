"""Where restore points are kept, as the rollback engine sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ballast.guards.run.state import GuardState

Rows = list[list[float]]  # for each batch, its loss under the present weights and then under some others


class Store(ABC):
    """Saves, scores and loads the restore points of a model, which are known by their steps.

    With several workers, all make the same calls and get the same answers.
    """

    # Whether the data goes back with the weights. If so, a rollback that is undone has cost only time.
    replays_data: bool

    @abstractmethod
    def save(self, step: int) -> None:
        """Stores the model, the optimizer and the state, and drops what the supervisor no longer keeps."""

    @abstractmethod
    def holds(self, step: int) -> bool:
        """Returns whether that restore point can be read."""

    @abstractmethod
    def load(self, step: int) -> GuardState:
        """Puts the model, the optimizer and the stepper back, and returns the state that was stored."""

    @abstractmethod
    def losses(self, steps: Sequence[int]) -> Rows:
        """Scores one batch or more under the present weights and these restore points. It changes nothing."""

    def smoothing(self) -> Callable[[], Rows]:
        """Returns a function to call at each step, which in time compares the weights with their recent mean.

        Only a store that cannot replay the data is asked for this.
        """
        raise NotImplementedError
