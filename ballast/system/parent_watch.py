"""Ends a process when the run.sh or the parent that started it has gone."""

import ctypes
import os
import signal
import socket
import sys
import threading
import time

import psutil

_SECONDS_TO_SAVE = 5
_PR_SET_PDEATHSIG = 1  # from prctl.h


def follow_recipe() -> None:
    """Ends this process when its run.sh on this machine is gone, however that ended."""
    host, _, pid = os.environ.get("BALLAST_RECIPE_PROCESS", "").rpartition(":")
    if host == socket.gethostname():
        threading.Thread(target=_end_with, args=(int(pid),), daemon=True).start()


def end_with_parent(parent: int) -> None:
    """Kills this process as soon as `parent` is gone. An orphan would write beside the resumed run."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    # The kernel does it at once, and also to a process that is frozen.
    is_arranged = sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if not is_arranged or os.getppid() != parent:
        threading.Thread(target=watch, daemon=True).start()


def is_alive(pid: int) -> bool:
    """Returns whether the process exists and is not a zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _end_with(pid: int) -> None:
    if not is_alive(pid):
        return  # a container or a queue can give this host's name to a process that cannot see run.sh
    while is_alive(pid):
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)
