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
