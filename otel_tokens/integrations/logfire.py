"""Logfire wraps the same `request` method as we do, from outside, in two ways that would hide calls from us."""

import inspect
import sys
from contextlib import nullcontext
from types import FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakSet

from opentelemetry.instrumentation.utils import suppress_http_instrumentation

from otel_tokens.guard import fault
from otel_tokens.integrations import neighbours
from otel_tokens.integrations.patching import wrap

_met: WeakSet[Any] = WeakSet()  # Clients.


def patch(module: ModuleType) -> None:
    wrap(module, "maybe_suppress_instrumentation", _suppress_only_http)
    for name in ("openai._base_client", "anthropic._base_client"):
        if sdk := sys.modules.get(name):  # Only an SDK that is imported by now can have met Logfire before us.
            wrap(sdk, "SyncAPIClient.post", _post)
            wrap(sdk, "AsyncAPIClient.post", _post)


def _suppress_only_http(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Logfire means to silence HTTP spans under its own. An app's own suppression still silences us."""
    return suppress_http_instrumentation() if any((*args, *kwargs.values())) else nullcontext()


def _post(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    try:
        if getattr(client, "_is_instrumented_by_logfire", False) and client not in _met:
            _reconnect(client)
            _met.add(client)
            neighbours.warn_of_overlap(client)
    except Exception:
        fault("working beside Logfire")
    return wrapped(*args, **kwargs)


def _reconnect(client: Any) -> None:
    """Where Logfire came first, its wrapper calls the `request` that it found then. Hand it the patched one."""
    lineage: tuple[Any, ...] = type(client).__mro__
    patched = next(kind for kind in lineage if kind.__name__ in ("SyncAPIClient", "AsyncAPIClient")).request
    for holder in (client, *lineage):
        found = vars(holder).get("_original_request_method")
        if type(found) in (FunctionType, MethodType) and getattr(found, "__func__", found) is inspect.unwrap(patched):
            wrapper = vars(holder)["request"]
            cell = wrapper.__closure__[wrapper.__code__.co_freevars.index("original_request_method")]
            cell.cell_contents = MethodType(patched, client) if holder is client else patched
            holder._original_request_method = cell.cell_contents  # What Logfire puts back when it is switched off.
