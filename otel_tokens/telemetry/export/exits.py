"""Runs one function on every way out of the process that Python can see."""

import _thread
import atexit
import os
import signal
from collections.abc import Callable
from functools import wraps
from typing import NoReturn

from otel_tokens.telemetry.export import workers


class Exits:
    """`wind_up` gets the name of what is cutting the process short, or "" at an ordinary exit."""

    def __init__(self, wind_up: Callable[[str], None]) -> None:
        self._wind_up = wind_up
        exit_now = self._exit_now = os._exit

        @wraps(exit_now)
        def _exit(status: int) -> NoReturn:  # How multiprocessing ends its forked children.
            try:
                wind_up("os._exit")
            finally:
                exit_now(status)

        os._exit = self._exit = _exit
        atexit.register(self._at_exit)

    def catch_sigterm(self) -> None:
        """Only where it would kill at once. An app with a handler of its own leaves by one of the other ways."""
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            _set_sigterm(self._on_sigterm)
            workers.keep_terminable(self._on_sigterm)

    def restore(self) -> None:
        atexit.unregister(self._at_exit)
        if os._exit is self._exit:
            os._exit = self._exit_now
        if signal.getsignal(signal.SIGTERM) == self._on_sigterm:
            _set_sigterm(signal.SIG_DFL)

    def _at_exit(self) -> None:
        self._wind_up("")

    def _on_sigterm(self, number: int, frame: object) -> None:
        if signal.getsignal(number) != self._on_sigterm:
            return  # The app's own handler is calling the one that it replaced, and decides what happens next.
        signal.signal(number, signal.SIG_IGN)
        try:
            self._wind_up("SIGTERM")
        finally:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)


def within(seconds: float, work: Callable[[], None]) -> None:
    """Do `work` on another thread, since a signal can interrupt this one while it holds a lock that `work` needs."""
    busy = _thread.allocate_lock()
    busy.acquire()

    def finish() -> None:
        try:
            work()
        finally:
            busy.release()

    _thread.start_new_thread(finish, ())
    busy.acquire(timeout=seconds)


def _set_sigterm(handler: Callable[[int, object], None] | signal.Handlers) -> None:
    try:
        signal.signal(signal.SIGTERM, handler)
    except ValueError:
        pass  # Only the main thread may.
