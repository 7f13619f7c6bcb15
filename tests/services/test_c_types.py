"""A method of a C type is replaced while other code calls it."""

import copy
import queue
import subprocess
import sys

import otel_tokens

# The trace function stands for a thread or a signal handler that runs between any two lines.
PROGRAM = """
import queue, sys
import otel_tokens

jobs = queue.SimpleQueue()

def work(*_):
    jobs.put(1)
    assert jobs.get() == 1
    return work

otel_tokens.instrument()
with otel_tokens.budget(calls=1):
    assert hasattr(queue.SimpleQueue.put, "__wrapped__")
for _ in range(100):
    work()
sys.settrace(lambda frame, *_: work if frame.f_code.co_name == "set_method" else None)
otel_tokens.uninstrument()
assert not hasattr(queue.SimpleQueue.put, "__wrapped__")
"""


def test_a_queue_in_use_survives_uninstrument():
    # In development mode, freed memory is overwritten.
    ended = subprocess.run([sys.executable, "-X", "dev", "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr


def test_settings_that_hold_a_queues_method_can_be_deep_copied(captured):
    jobs = queue.SimpleQueue()
    with otel_tokens.budget(calls=1):
        copy.deepcopy({"on_token": jobs.put})["on_token"](7)
    assert jobs.get_nowait() == 7
