"""Measures the CPU time that instrumentation adds to a call.

Forks of one warm process, all but one of them instrumented, take the same steps in turn on one core. A figure is the
median, over rounds, of the difference in process CPU time, so work on other threads and garbage collection count.
"""

import gc
import multiprocessing
import os
import statistics
import time
from itertools import pairwise

SECONDS = 4
ROUND_SECONDS = 0.15
FEWEST_ROUNDS = 4
WARM_UP_ROUNDS = 2
FORK = multiprocessing.get_context("fork")


def _serve(workload, start, pipe):
    check = start()
    steps, made = workload(), 0
    while pipe.recv():
        made += next(steps)
        pipe.send((made, time.process_time()))
    if check:
        check(made)


def _round(pipes, multiple):
    """Step every twin until the round is over. Return the calls so far, and then each twin's CPU time."""
    end = time.monotonic() + ROUND_SECONDS
    while True:
        answers = [(pipe.send(True), pipe.recv())[1] for pipe in pipes]
        calls = answers[0][0]
        if time.monotonic() > end and calls % multiple == 0:
            return calls, *(seconds for _, seconds in answers)


def measure(workload, starts, seconds=SECONDS, multiple=1):
    """Return the microseconds that a call takes alone, and a list of what each of `starts` adds to that.

    A start switches one instrumentation on. It may return a check, which gets the number of calls made in the end.
    A round has a multiple of `multiple` calls, so that it can hold whole conversations.
    """
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    next(workload())
    gc.collect()
    gc.freeze()
    pipes, twins = [], []
    for start in (lambda: None, *starts):
        ours, theirs = FORK.Pipe()
        twins.append(FORK.Process(target=_serve, args=(workload, start, theirs), daemon=True))
        twins[-1].start()
        theirs.close()
        pipes.append(ours)
    marks = [_round(pipes, multiple) for _ in range(WARM_UP_ROUNDS)][-1:]
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(marks) <= FEWEST_ROUNDS:
        marks.append(_round(pipes, multiple))
    for pipe, twin in zip(pipes, twins, strict=True):
        pipe.send(False)
        twin.join()
        if twin.exitcode:
            raise RuntimeError("a fork failed, for the reason above")
    rounds = [
        [(end - begin) / (after[0] - before[0]) * 1e6 for begin, end in zip(before[1:], after[1:], strict=True)]
        for before, after in pairwise(marks)
    ]
    added = [statistics.median(each[twin] - each[0] for each in rounds) for twin in range(1, len(twins))]
    return statistics.median(each[0] for each in rounds), added


def in_a_fork(function, *arguments):
    """Keep one case's imports and garbage from the next. Return whether it succeeded."""
    process = FORK.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode == 0
