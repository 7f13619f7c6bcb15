"""Billed routes whose usage we cannot read. Each is reported once, and a spent budget refuses it all the same."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from otel_tokens import engine as engines
from otel_tokens.admission import admit_uncounted, admit_uncounted_async
from otel_tokens.formats.values import mapping, mappings, text
from otel_tokens.guard import fault, warn_once
from otel_tokens.integrations.patching import Wrapper

Describe = Callable[..., str | None]  # Takes the wrapped method's arguments, and names what is not counted.


def by_path(routes: Mapping[str, str]) -> Callable[[str], str | None]:
    """`routes` maps names to regular expressions without groups of their own, in which `{id}` is one segment."""
    names = list(routes)
    match = re.compile("|".join(f"({path})" for path in routes.values()).replace("{id}", "[^/]+")).fullmatch
    return lambda path: names[(found.lastindex or 0) - 1] if (found := match(path.partition("?")[0])) else None


def only_stops_work(options: Any) -> bool:
    """Interrupting a hosted agent goes by the same route as prompting it, and must work when the budget is spent."""
    events = mappings(mapping(options.json_data).get("events"))
    return bool(events) and all(text(event.get("type")).endswith(("interrupt", "cancel")) for event in events)


def report(name: str) -> None:
    warn_once(f"uncounted: {name}. Totals and budgets miss what this is billed; a spent budget still refuses it.")


def name_of(describe: Describe | str, /, *args: Any, **kwargs: Any) -> str | None:
    """What is not counted, reported once; None for a route that is counted or free."""
    try:
        name = describe if isinstance(describe, str) else describe(*args, **kwargs)
    except Exception:
        fault("reading a request")
        return None
    if name:
        report(name)
    return name


def gate(describe: Describe | str) -> Wrapper:
    def wrapper(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if (engine := engines.active) and name_of(describe, *args, **kwargs):
            admit_uncounted(engine)
        return wrapped(*args, **kwargs)

    return wrapper


def gate_async(describe: Describe | str) -> Wrapper:
    async def wrapper(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        if (engine := engines.active) and name_of(describe, *args, **kwargs):
            await admit_uncounted_async(engine)
        return await wrapped(*args, **kwargs)

    return wrapper
