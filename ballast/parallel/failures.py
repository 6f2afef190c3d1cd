"""How a worker process tells the process that started it why it failed, and what that one raises."""

import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

from ballast.errors import BallastError, Stopped, error_with_status, explain_os_error

# One failure causes others. The earlier a kind stands here, the nearer it is to the cause.
KINDS = ("ended", "signalled", "hung", "died", "waited", "raised")


class WorkerLost(BallastError):
    """A worker died, hung or raised an exception. The run can go on from its last checkpoint."""

    def __init__(self, message: str, worker: int, cause: str) -> None:
        super().__init__(message)
        self.worker, self.cause = worker, cause


class RunLost(WorkerLost):
    """A worker was lost, and starting it again has not helped or cannot."""


class Failure(NamedTuple):
    """What is known of one worker's failure. `kind` is one of `KINDS`."""

    kind: str
    worker: int
    message: str
    status: int = BallastError.exit_status
    when: float = 0.0

    @classmethod
    def signalled(cls, worker: int) -> "Failure":
        """Returns the failure of a worker that a stop signal met before it had anything to save."""
        message = "stopped by a signal; run the same command to resume."
        return cls("signalled", worker, message, Stopped.exit_status)

    def as_error(self) -> BallastError:
        if self.status == BallastError.exit_status:
            return WorkerLost(self.message, self.worker, self.kind)
        return error_with_status(self.status, self.message)


def failure_of(work: Callable[[], None], worker: int) -> Failure | None:
    """Does a worker's work, and returns why it failed, if it did."""
    kind = "ended"
    try:
        work()
        return None
    except BallastError as caught:
        error = caught
    except OSError as caught:
        error = explain_os_error(caught)
    except Exception:  # a lost peer, a fault of the device, or a bug here or in a user's model
        kind, error = "raised", BallastError(f"worker {worker} failed:\n{traceback.format_exc().strip()}")
    return Failure(kind, worker, str(error), error.exit_status, time.time())


def in_one_line(message: str) -> str:
    """Returns the first and the last line of a message, which leaves out the frames of a traceback."""
    first, *others = message.splitlines() or [""]
    return " ".join([first, *others[-1:]])
