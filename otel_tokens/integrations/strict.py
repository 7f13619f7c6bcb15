"""What a strict budget does to a call of the openai and anthropic SDKs: cap it, and raise if the cap cut it short.

The app's objects are held weakly, because the SDKs close a dropped stream as soon as nothing refers to it.
"""

import inspect
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from otel_tokens.call import Call
from otel_tokens.integrations.tap import close_inner

Check = Callable[[], None]


def set_cap(call: Call, options: Any) -> None:
    """`extra_body` overrides the body, so the cap goes wherever the app put its own."""
    fields = call.capped_fields
    if options.url.partition("?")[0].endswith("/compact"):  # This route has no cap.
        fields.clear()
    vars(options)["json_data"] = options.json_data | fields
    if extra := options.extra_json:
        vars(options)["extra_json"] = {key: fields.get(key, value) for key, value in extra.items()}


def recap(call: Call, options: Any, error: Exception) -> bool:
    """Whether the server rejected a cap of ours, which has then been replaced."""
    rejected = call.capped_fields
    if not rejected or getattr(error, "status_code", None) not in (400, 422):
        return False
    fields = call.engine.quoter.recap(call.request, call.endpoint, rejected, str(error))
    if fields is None:
        return False
    vars(options)["json_data"] = {key: value for key, value in options.json_data.items() if key not in rejected}
    rejected.clear()
    rejected.update(fields)
    set_cap(call, options)
    return True


def check_after_stream(call: Call, stream: Any) -> None:
    if call.request.stream and hasattr(stream, "_iterator"):
        stream._iterator = _then(stream._iterator, _checker(call, stream))


def check_after_body(call: Call, response: Any) -> None:
    """For a raw response whose body is still to be read. Its `parse`, `text` and `json` go through `read`."""
    for name in ("read", "iter_bytes", "iter_text", "iter_lines") if hasattr(response, "http_response") else ():
        if method := getattr(type(response), name, None):
            vars(response)[name] = partial(_checked, method, weakref.ref(response), _checker(call, response))


def _checker(call: Call, reply_object: Any) -> Check:
    target = weakref.ref(reply_object)
    return lambda: call.raise_if_cut_short(target())


def _checked(method: Any, target: Callable[[], Any], check: Check, *args: Any, **kwargs: Any) -> Any:
    result = method(target(), *args, **kwargs)
    if inspect.isawaitable(result):
        return _after(result, check)
    if isinstance(result, bytes):
        check()
        return result
    return _then(result, check)


async def _after(reading: Any, check: Check) -> Any:
    result = await reading
    check()
    return result


def _then(items: Any, check: Check) -> Any:
    return _then_async(items, check) if hasattr(items, "__anext__") else _then_sync(items, check)


def _then_sync(items: Any, check: Check) -> Iterator[Any]:
    yield from items
    check()


async def _then_async(items: Any, check: Check) -> AsyncIterator[Any]:
    try:
        async for item in items:
            yield item
    finally:
        await close_inner(items)
    check()
