"""Records why a stage of training has failed, for `ballast status`. It needs no torch."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ballast.errors import BallastError, GaveUp, InputError, Stopped, explain_os_error
from ballast.parallel.failures import WorkerLost, in_one_line
from ballast.storage import events
from ballast.storage.events import EventKind, RunEvent
from ballast.storage.locking import is_locked, lock_experiment


@contextmanager
def recording_death(exp: Path) -> Iterator[None]:
    """Writes a `died` event if the block fails. A stop and giving up have events of their own."""
    try:
        yield
    except (Stopped, GaveUp):
        raise
    except Exception as error:
        # An experiment that is locked belongs to another run, which has refused this one.
        with suppress(InputError, OSError):
            if exp.is_dir() and not is_locked(exp):
                _record(exp, *_describe(error))
        raise


def _describe(error: Exception) -> tuple[str, str]:
    """Returns the `cause` of the event, and its message."""
    if isinstance(error, WorkerLost):
        return error.cause, in_one_line(str(error))
    if isinstance(error, OSError):
        error = explain_os_error(error)
    if isinstance(error, BallastError):
        return "input" if isinstance(error, InputError) else "lost", in_one_line(str(error))
    return "raised", in_one_line("".join(traceback.format_exception_only(error)))


def _record(exp: Path, cause: str, message: str) -> None:
    with lock_experiment(exp) as lock:
        lock.note_death(message)  # first, since this works on a full disk
        files = [exp / events.EVENTS_FILE, exp / events.METRICS_FILE]
        events.drop_torn_line(files[0])
        step = max((record["step"] for path in files for record in events.read_records(path)[-1:]), default=0)
        events.write_event(exp, RunEvent.of(step, EventKind.DIED, message, cause=cause))
