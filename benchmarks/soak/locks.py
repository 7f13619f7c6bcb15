"""Locks that run the garbage collector while they are held. `install()` comes before the imports that it affects."""

import gc
import random
import sys
import threading
from collections import Counter, deque

collections = Counter()  # By the module that made the lock.
reentries = Counter()
garbage = deque(maxlen=1)  # Holds something while a dropped cycle waits to be collected.
_Lock, _RLock = threading.Lock, threading.RLock


class _Wrapper:
    def __init__(self, lock, module):
        self._lock, self._module = lock, module

    def __getattr__(self, name):
        return getattr(self._lock, name)

    def __enter__(self):
        return self.acquire()

    def __exit__(self, *_):
        self._lock.release()


class _Collecting(_Wrapper):
    def acquire(self, *args, **kwargs):
        held = self._lock.acquire(*args, **kwargs)
        # By chance, so that it happens under each lock in turn. Locks that are seldom taken always collect.
        if held and (collections[self._module] < 20 or (garbage and random.random() < 0.05)):
            garbage.clear()
            collections[self._module] += 1
            gc.collect(1)
        return held


class _Forgiving(_Wrapper):
    """Without us, httpx deadlocks if the collector closes a response inside the pool's lock. This counts it instead."""

    def acquire(self, *args, **kwargs):
        reentries[self._module] += self._lock._is_owned()
        return self._lock.acquire(*args, **kwargs)


def _factory(make):
    class Factory:
        def __new__(cls):
            module = sys._getframe(1).f_globals["__name__"]
            if module.startswith(("otel_tokens", "opentelemetry")):
                return _Collecting(make(), module)
            return _Forgiving(_RLock(), module) if module.startswith("httpcore") and make is _Lock else make()

    return Factory


def install():
    if "otel_tokens" in sys.modules:
        raise RuntimeError("otel_tokens has made its locks already")
    threading.Lock, threading.RLock = _factory(_Lock), _factory(_RLock)
