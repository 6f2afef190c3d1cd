"""Ends a recipe's process when the run.sh that started it has gone."""

import os
import signal
import socket
import threading
import time

import psutil

_SECONDS_TO_SAVE = 5


def follow_recipe() -> None:
    """Ends this process when its run.sh on this machine is gone, however that ended."""
    host, _, pid = os.environ.get("BALLAST_RECIPE_PROCESS", "").rpartition(":")
    if host == socket.gethostname():
        threading.Thread(target=_end_with, args=(int(pid),), daemon=True).start()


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
