"""Runs a command as if nothing stood between it and the caller."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NoReturn

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")
_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_TICK = 0.05


def supervise(command: Sequence[str], environ: Mapping[str, str], tick: Callable[[], None] | None) -> int:
    """Wait for the command, calling `tick` meanwhile. A negative status is the signal that killed it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        was_for_group = witness is None or (signal.Signals(number).name in _FROM_KEYBOARD and witness.saw(number))
        if child is None:
            early.append(number)
        elif child.returncode is None and not (was_for_group and _shares_our_group(child.pid)):
            child.send_signal(number)

    with ExitStack() as stack:
        witness = stack.enter_context(_Witness()) if hasattr(os, "fork") else None
        for name in _PASSED_ON:
            # What the caller ignores, as nohup does, the command inherits as ignored.
            if hasattr(signal, name) and signal.getsignal(number := getattr(signal, name)) is not signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        child = subprocess.Popen(command, env=environ, close_fds=False)
        for number in early:
            child.send_signal(number)
        while tick:
            try:
                return child.wait(_TICK)
            except subprocess.TimeoutExpired:
                pass
            finally:
                tick()
        return child.wait()


def exit_like(status: int) -> NoReturn:
    """Die of the signal that killed the command, since a shell treats that differently from any exit status."""
    try:
        sys.stderr.flush()
    except OSError:  # Nobody is reading. Python would try again at exit, and make the status 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the command's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def _shares_our_group(pid: int) -> bool:
    try:
        return not hasattr(os, "getpgid") or os.getpgid(pid) == os.getpgrp()
    except ProcessLookupError:
        return True


class _Witness:
    """An idle process in our group, which tells a signal for the whole group from one for us alone.

    The command gets Ctrl-C by itself. A second one from us would interrupt its cleaning up.
    """

    def __enter__(self) -> "_Witness":
        questions, self._ask = os.pipe()
        self._hear, answers = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [getattr(signal, name) for name in _PASSED_ON])
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(self._ask)
                while question := os.read(questions, 1):
                    is_pending = question[0] in signal.sigpending()
                    os.write(answers, bytes([is_pending and bool(signal.sigwait(question))]))
            finally:
                os._exit(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(questions)
        os.close(answers)
        return self

    def saw(self, number: int) -> bool:
        try:
            os.write(self._ask, bytes([number]))
            return os.read(self._hear, 1) == b"\x01"
        except OSError:
            return False

    def __exit__(self, *_: object) -> None:
        os.close(self._ask)
        os.close(self._hear)
        os.waitpid(self._pid, 0)
