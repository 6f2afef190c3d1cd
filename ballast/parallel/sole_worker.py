"""Runs the work of a single worker in a child process, which its parent watches.

The parent forks before anything has imported torch, so the watch costs neither time nor memory to speak of.
"""

import atexit
import json
import mmap
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from ballast.errors import BallastError
from ballast.parallel.failures import Failure, RunLost, failure_of
from ballast.parallel.nodes import Nodes
from ballast.parallel.watchdog import Heartbeat, State, Watchdog
from ballast.system.exits import ExitWatch
from ballast.system.parent_watch import end_with_parent
from ballast.system.signals import STOP_SIGNALS

_LONGEST_MESSAGE = 20_000  # characters, of which JSON makes up to 12 bytes each

CAN_FORK = sys.platform != "darwin"  # whose system libraries abort in a forked process

_own_heartbeat = Heartbeat()


def own_heartbeat() -> Heartbeat:
    """Returns the heartbeat that this process's parent watches, or else one that nobody does."""
    return _own_heartbeat


class SoleWorker:
    """Starts `work` as often as it is asked to. Once it is made, stop signals are passed on to the work."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._is_stopping = work, False
        self._child: int | None = None
        for number in STOP_SIGNALS:
            signal.signal(number, self._pass_stop_on)

    def run(self, deadline: float) -> None:
        """Does the work in a new process. Raises its error, or `WorkerLost` if it is worth another start."""
        heartbeat, exits = Heartbeat.shared_with_children(), ExitWatch()
        watchdog = Watchdog({0: heartbeat}, Nodes(), deadline)
        with mmap.mmap(-1, 13 * _LONGEST_MESSAGE) as last_words:
            child = self._fork(heartbeat, last_words)
            with watchdog.watching():
                code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                self._child = None
            reported = last_words.readline()
        if not code:
            return
        if reported.endswith(b"\n"):
            failure = Failure(*json.loads(reported))
        elif watchdog.hang:
            failure = Failure("hung", 0, f"worker 0 {watchdog.hang.what}")
        else:
            failure = Failure("died", 0, f"worker 0 died ({exits.describe(code)})")
        if failure.status == BallastError.exit_status and (self._is_stopping or -code in STOP_SIGNALS):
            failure = Failure.signalled(0)
        if failure.kind == "raised" and heartbeat.state == State.STARTING:  # as in a model's constructor
            raise RunLost(failure.message, failure.worker, failure.kind)
        raise failure.as_error()

    def _fork(self, heartbeat: Heartbeat, last_words: mmap.mmap) -> int:
        parent = os.getpid()
        sys.stdout.flush()  # or both would write what is waiting
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until the child has its own handlers
        try:
            if not (child := os.fork()):
                self._be_worker(parent, heartbeat, last_words)
            self._child = child
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        if self._is_stopping:
            self._pass_stop_on()
        return child

    def _be_worker(self, parent: int, heartbeat: Heartbeat, last_words: mmap.mmap) -> NoReturn:
        global _own_heartbeat
        _own_heartbeat, status = heartbeat, BallastError.exit_status
        try:
            try:
                end_with_parent(parent)
                heartbeat.tick()
                _handle_stops(_interrupt_once)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
                failure = failure_of(self._work, 0)
                _handle_stops(_do_nothing)
            except KeyboardInterrupt:
                failure = Failure.signalled(0)
            except SystemExit as request:  # of a user's code
                failure = Failure("raised", 0, f"worker 0 failed: it called sys.exit({request.code!r})")
            if failure:
                failure = failure._replace(message=failure.message[-_LONGEST_MESSAGE:])
                last_words.write(f"{json.dumps(failure)}\n".encode())
            status = failure.status if failure else 0
            atexit._run_exitfuncs()
            sys.stdout.flush()
        finally:
            os._exit(status)  # it must never return into its parent's code

    def _pass_stop_on(self, *_: object) -> None:
        self._is_stopping = True
        if self._child:
            with suppress(ProcessLookupError):
                os.kill(self._child, signal.SIGTERM)


def _interrupt_once(*_: object) -> NoReturn:
    """Stops a worker that has nothing to save. Ctrl-C reaches it twice: directly, and through its parent."""
    _handle_stops(_do_nothing)
    raise KeyboardInterrupt


def _do_nothing(*_: object) -> None:
    """Stands in for SIG_IGN, with which Python complains of a signal that was already on its way."""


def _handle_stops(handler: Callable[..., object]) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)
