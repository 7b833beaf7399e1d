"""Ending the command on Ctrl-C or SIGTERM. Both unwind it, so partial files are removed."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Exit with 128 plus the signal's number, whatever became of the exception that it raised."""
    received: list[int] = []

    def stop(number: int, _frame: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def repeat_if_dropped(dropped: Any) -> None:
        # Python drops an exception in the callback that JAX gives to the garbage collector.
        if received and dropped.exc_type in (KeyboardInterrupt, SystemExit):
            threading.Timer(0.01, signal.raise_signal, [received[-1]]).start()
        else:
            sys.__unraisablehook__(dropped)

    sys.unraisablehook = repeat_if_dropped
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        yield
    finally:
        if received:
            sys.stdout.flush()
            os._exit(128 + received[0])  # Python would wait for a compilation that nobody wants.
