"""Keeps SIGTERM certain to end a worker process, although we handle it.

A process pool ends its workers with one SIGTERM and waits for them for ever. A Python handler can miss that signal in
two ways: it is forgotten if it reaches a child in the instant after the fork, and it waits for a blocking call that
begins just after it arrives.
"""

import _thread
import os
import signal
import sys
import time

_handlers: list[object] = []  # Ours, once there is one.
_holding: set[int] = set()  # The threads that have blocked the signal for a fork.
_wakeup_pipe: list[int] = []


def keep_terminable(handler: object) -> None:
    if not _handlers and hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_in_child)
    _handlers[:] = [handler]
    if _is_worker():
        _watch()


def _is_worker() -> bool:
    if "--multiprocessing-fork" in sys.orig_argv:
        return True
    # A worker imports the app's main module before it learns of its parent.
    module = sys.modules.get("multiprocessing.process")
    return bool(module and (module.parent_process() or hasattr(module.current_process(), "_inheriting")))


def _is_ours() -> bool:
    return signal.getsignal(signal.SIGTERM) in _handlers


def _hold() -> None:
    if _is_ours() and signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
        _holding.add(_thread.get_ident())


def _release() -> None:
    if _thread.get_ident() in _holding:
        _holding.discard(_thread.get_ident())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _in_child() -> None:
    if _wakeup_pipe:  # The parent's, whose thread did not come along.
        if (current := signal.set_wakeup_fd(-1)) not in _wakeup_pipe:
            signal.set_wakeup_fd(current)
        while _wakeup_pipe:
            os.close(_wakeup_pipe.pop())
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(_watch, lambda watch: watch())  # Runs only if this child is one of its own.
    _release()


def _watch() -> None:
    if _wakeup_pipe or not (_is_ours() and hasattr(signal, "pthread_kill")):
        return
    heard, told = os.pipe()
    os.set_blocking(told, False)
    if (before := signal.set_wakeup_fd(told, warn_on_full_buffer=False)) == -1:
        _wakeup_pipe.extend((heard, told))
        _thread.start_new_thread(_interrupt, (heard, _thread.get_ident()))
    else:  # An event loop is listening, and wakes by itself.
        signal.set_wakeup_fd(before)
        os.close(heard)
        os.close(told)


def _interrupt(heard: int, main_thread: int) -> None:
    """Once the signal has come, interrupt the main thread until the handler has run."""
    while signal.SIGTERM not in (signals := os.read(heard, 64)):
        if not signals:
            return
    time.sleep(0.05)
    while _is_ours():
        signal.pthread_kill(main_thread, signal.SIGTERM)
        time.sleep(0.05)
