"""Keeps a response's Content-Length true when we take the usage event out of its body.

A body that has been read gets its new length. One that is still to come has none, as most event streams have none.
"""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from otel_tokens.calls.exchange import Exchange
from otel_tokens.calls.response_body import close_inner

_NAME = "Content-Length"


def is_stale(exchange: Exchange, headers: Any) -> bool:
    """Return whether the stated length counts the usage event.

    The length of an encoded body is that of the bytes on the wire, which we leave alone.
    """
    return (
        exchange.hides_usage and _NAME.lower() in headers and headers.get("content-encoding", "identity") == "identity"
    )


def correct(exchange: Exchange, headers: Any, content: object = None) -> None:
    if not is_stale(exchange, headers):
        return
    if isinstance(content, bytes):
        headers[_NAME] = str(len(content))
    else:
        del headers[_NAME]


def stated_at_end(chunks: Iterator[bytes], headers: Any) -> Iterator[bytes]:
    length = 0
    for chunk in chunks:
        length += len(chunk)
        yield chunk
    headers[_NAME] = str(length)


async def stated_at_end_async(chunks: AsyncIterator[bytes], headers: Any) -> AsyncIterator[bytes]:
    length = 0
    try:
        async for chunk in chunks:
            length += len(chunk)
            yield chunk
    except BaseException:
        await close_inner(chunks)
        raise
    headers[_NAME] = str(length)
