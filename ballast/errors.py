"""Failures that a user can act on, and the exit status of each."""

import difflib
import errno
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class BallastError(Exception):
    """An expected failure, which is shown as one sentence with no traceback."""

    exit_status = 1


class InputError(BallastError):
    """Bad input or configuration. The message names the fix."""

    exit_status = 2


class GaveUp(BallastError):
    """Training cannot go on, and running it again unchanged would not help."""

    exit_status = 3


class Stopped(BallastError):
    """A signal stopped the work; the same command resumes it."""

    exit_status = 75


def error_with_status(status: int, message: str) -> BallastError:
    """Rebuilds an error that another process has described."""
    kinds = {kind.exit_status: kind for kind in (InputError, GaveUp, Stopped)}
    return kinds.get(status, BallastError)(message)


def suggest(name: str, choices: Iterable[str]) -> str:
    """Returns the end of a message about an unknown name: the nearest choice, or else all of them."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(name, choices, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from: {', '.join(choices) or 'nothing'}."


def some_of(names: Iterable[str], limit: int = 3) -> str:
    """Lists the first `limit` names and counts the rest, as in 'a, b, c and 4 more'."""
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def printable(text: str) -> str:
    """Returns `text` with control codes spelt out, as an id or a path could use them to steer a terminal."""
    return _CONTROL.sub(lambda code: ascii(code[0])[1:-1], text)


def warn(message: str) -> None:
    print(f"ballast: warning: {printable(message)}", file=sys.stderr)


def explain_os_error(error: OSError) -> InputError:
    if error.errno in OUT_OF_SPACE:
        return InputError(
            f"the disk is full: cannot write {error.filename or 'the output'} ({os.strerror(error.errno)}); "
            "free some space there, and run the same command again."
        )
    return InputError(f"cannot use {error.filename or 'a file'}: {error.strerror or error}.")


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Wraps a script's main function, so that expected failures print a sentence and set the status."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(Stopped.exit_status)
    except BrokenPipeError:  # as in `ballast transcribe ... | head`
        sys.exit(1)
    except (BallastError, OSError) as caught:
        error = caught if isinstance(caught, BallastError) else explain_os_error(caught)
        print(f"ballast: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
