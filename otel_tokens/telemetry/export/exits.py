"""Runs one function on every way out of the process that Python can see."""

import _thread
import atexit
import os
import signal
from collections.abc import Callable
from functools import wraps
from typing import NoReturn

from otel_tokens.telemetry.export import workers

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Exits:
    """`wind_up` gets the name of what is cutting the process short, or "" at an ordinary exit."""

    def __init__(self, wind_up: Callable[[str], None]) -> None:
        self._wind_up = wind_up
        self._exit_now = os._exit
        self._exit: Callable[[int], NoReturn] | None = None
        atexit.register(self._at_exit)

    def catch_all(self) -> None:
        self.catch_signals()
        if self._exit:
            return
        exit_now = self._exit_now = os._exit

        @wraps(exit_now)
        def _exit(status: int) -> NoReturn:  # How multiprocessing ends its forked children.
            try:
                self._wind_up("os._exit")
            finally:
                exit_now(status)

        os._exit = self._exit = _exit

    def catch_signals(self) -> None:
        """Catch the signals that would kill at once. An app that handles or ignores one exits in another way."""
        for number in _SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL and not _is_taken_in_c(number):
                _set_handler(number, self._on_signal)
                if number == signal.SIGTERM:
                    workers.keep_terminable(self._on_signal)

    def restore(self) -> None:
        atexit.unregister(self._at_exit)
        if os._exit is self._exit:
            os._exit = self._exit_now
        self._hand_over(signal.SIG_DFL)

    def _hand_over(self, handler: signal.Handlers) -> None:
        for number in _SIGNALS:
            if signal.getsignal(number) == self._on_signal:
                _set_handler(number, handler)

    def _at_exit(self) -> None:
        self._wind_up("")

    def _on_signal(self, number: int, frame: object) -> None:
        if signal.getsignal(number) != self._on_signal:
            return  # The app's own handler is calling the one that it replaced, and decides what happens next.
        self._hand_over(signal.SIG_IGN)  # A session that is closed can get both, one after the other.
        try:
            self._wind_up(signal.Signals(number).name)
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


def _is_taken_in_c(number: int) -> bool:
    """Python does not know of a handler that C code sets after its start, as faulthandler does. Linux does."""
    try:
        with open("/proc/self/status", "rb") as status:
            masks = [int(line.split()[1], 16) for line in status if line.startswith((b"SigCgt:", b"SigIgn:"))]
    except OSError:
        return False
    return any(mask >> (number - 1) & 1 for mask in masks)


def _set_handler(number: int, handler: Callable[[int, object], None] | signal.Handlers) -> None:
    try:
        signal.signal(number, handler)
    except ValueError:
        pass  # Only the main thread may.
