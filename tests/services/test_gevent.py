import subprocess
import sys

import pytest

APP = """
from gevent import monkey
monkey.patch_all()

import queue
from otel_tokens.testing import capture

with capture():
    jobs = queue.Queue()
    jobs.put("job")
    print(jobs.get())
"""


def test_the_queues_that_gevent_puts_in_place_are_left_alone():
    pytest.importorskip("gevent")
    done = subprocess.run([sys.executable, "-c", APP], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("job\n", "")


LATE_PATCH = """
import os, otel_tokens
from otel_tokens.testing import capture

with capture():
    if os.fork():
        os.wait()
    else:
        from gevent import monkey
        monkey.patch_all()
        print(otel_tokens.budget(calls=3, key="acme").remaining.calls, flush=True)
        os._exit(0)
"""


def test_a_store_answers_a_worker_that_is_patched_after_its_fork():
    pytest.importorskip("gevent")
    done = subprocess.run([sys.executable, "-c", LATE_PATCH], capture_output=True, text=True, timeout=120)
    assert done.stdout == "3\n", done.stderr
