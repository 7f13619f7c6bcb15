"""Carries the run, its labels and its budgets into child processes and process pools."""

from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens import engine
from otel_tokens.integrations.jobs import Carried, restore_run, run_job, run_process
from otel_tokens.integrations.threads import bind_helpers, submit_bound, submit_to_thread, unscoped
from otel_tokens.runtime.guard import fault
from otel_tokens.runtime.imports import call_public
from otel_tokens.runtime.patching import wrap
from otel_tokens.scope.budget import Budget
from otel_tokens.scope.carrying import binding_budgets, pack, worker_options
from otel_tokens.scope.current import DETACHED, current
from otel_tokens.scope.sharing import HeldBudgets, hand_to, share

_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def patch(module: ModuleType) -> None:
    match module.__name__:
        case "os":
            # Not an at-fork hook, which would run while other libraries' hooks hold their locks.
            for function in ("fork", "forkpty"):
                wrap(module, function, _fork, optional=True)
            for function in ("setuid", "seteuid", "setreuid", "setresuid"):
                wrap(module, function, _change_user, optional=True)
        case "multiprocessing.process":
            wrap(module, "BaseProcess.start", _start)
        case "multiprocessing.reduction":
            module.ForkingPickler.register(Budget, _reduce_for_child)
        case "multiprocessing.pool":
            wrap(module, "Pool.__init__", unscoped)
            for method in _POOL_METHODS:
                wrap(module, f"Pool.{method}", partial(_submit_to_pool, module, method))
        case _:  # That of concurrent.futures, or of loky, which joblib uses.
            wrap(module, "ProcessPoolExecutor.submit", _submit)


def _fork(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    try:
        if engine.active:
            share(binding_budgets())
            engine.active.state(HeldBudgets).share_all()
    except Exception:
        fault("sharing budgets with a child process")
    return wrapped(*args, **kwargs)


def _change_user(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with suppress(OSError, TypeError, ValueError, OverflowError):  # The function says what is wrong with its arguments.
        hand_to(max(args))
    return wrapped(*args, **kwargs)


def _carried() -> Carried | None:
    budgets, is_pools_worker = binding_budgets(), current.as_set() is DETACHED
    has_baggage_labels = engine.active and engine.active.settings.baggage_labels
    if not (budgets or current.get().run or has_baggage_labels):
        return None
    try:
        share(budgets)
    except Exception:
        fault("sharing budgets with a child process")
    return Carried({} if is_pools_worker else pack(()), [worker_options(budget) for budget in budgets])


def _start(wrapped: Any, process: Any, args: Any, kwargs: Any) -> Any:
    if not (carried := _carried()):
        return wrapped(*args, **kwargs)
    own_run = vars(process).get("run")
    process.run = partial(run_process, carried, process, own_run)
    try:
        return wrapped(*args, **kwargs)
    finally:
        restore_run(process, own_run)


def _submit_to_pool(module: ModuleType, method: str, wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = bind_helpers(method, args, kwargs)
    return (submit_to_thread if isinstance(pool, module.ThreadPool) else _submit)(wrapped, pool, args, kwargs)


def _submit(wrapped: Any, pool: Any, args: Any, kwargs: Any) -> Any:
    if carried := _carried():
        return submit_bound(partial(run_job, carried), wrapped, pool, args, kwargs)
    return unscoped(wrapped, pool, args, kwargs)


def _reduce_for_child(budget: Budget) -> tuple[Any, ...]:
    """Pickle a budget for a child process.

    A budget that is a job's argument stays the same budget, where an ordinary pickle makes a new one.
    """
    share([budget])
    return call_public, ("budget", worker_options(budget))
