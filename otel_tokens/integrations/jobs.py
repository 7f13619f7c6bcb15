"""The worker's side of a job that is sent to another process. It loads nothing for a job that needs nothing."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from otel_tokens.runtime.imports import call_public


class Carried(NamedTuple):
    carrier: dict[str, str]
    budgets: list[dict[str, Any]]  # Their options, stores included.


def run_job(carried: Carried, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not (carried.budgets or {"otel_tokens.startup.lifecycle", "otel_tokens.bootstrap.watch"} & sys.modules.keys()):
        return function(*args, **kwargs)  # Nothing here would record the labels.
    with ExitStack() as blocks:
        # In a spawned worker, this also patches.
        blocks.enter_context(call_public("resume", {"carrier": carried.carrier}))
        from otel_tokens.scope.carrying import binding_budgets, worker_options

        inherited = [worker_options(budget) for budget in binding_budgets()]
        for options in carried.budgets:
            if options not in inherited:
                blocks.enter_context(call_public("budget", options))
        return function(*args, **kwargs)


def run_process(carried: Carried, process: Any, own_run: Any) -> None:
    """Stands in for the process's own `run`."""
    restore_run(process, own_run)
    run_job(carried, _run_as_child, process)


def restore_run(worker: Any, own_run: Any) -> None:
    """Take our `run` off a thread or a process. `own_run` is one that the app had set on the instance, if any."""
    if own_run is None:
        vars(worker).pop("run", None)
    else:
        worker.run = own_run


def _run_as_child(process: Any) -> None:
    if workers := sys.modules.get("otel_tokens.scope.workers"):
        workers.note_child_process()
    process.run()
