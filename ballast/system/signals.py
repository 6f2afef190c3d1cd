"""The signals that ask Ballast to stop."""

import signal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


def interrupt_on_signals() -> None:
    """Makes every stop signal raise `KeyboardInterrupt`, for use while there is nothing to save."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
