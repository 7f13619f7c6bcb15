"""The replies of google-genai. A stream is watched as parsed chunks, whichever HTTP library carries it."""

from collections.abc import AsyncIterator, Iterator
from copy import copy
from functools import partial
from importlib import import_module
from json import JSONDecodeError
from typing import Any

from otel_tokens.call import Call
from otel_tokens.formats import gemini
from otel_tokens.formats.body import parse_object, parse_reply
from otel_tokens.formats.values import mappings
from otel_tokens.guard import fault
from otel_tokens.integrations.tap import OpenStream
from otel_tokens.model import Json, Reply

_CHUNKS_AT_ONCE = 16  # Folding each as it comes would run our code from cold CPU caches.


def received(call: Call, response: Any) -> Json:
    """The body of a whole reply; of a stream, nothing yet."""
    body, reply = {}, Reply()
    try:
        if call.request.stream:
            _Stream(call, response)
            return {}
        body = parse_reply(call.request.format, response.response_stream[0])
        reply = call.request.format.read_reply(body)
    except Exception:
        fault("reading a reply")
    call.finish(reply)
    return body


def raise_if_cut_short(call: Call, body: Json) -> None:
    """The exception carries the reply, which the SDK has had no chance to parse."""
    if call.capped_fields and body:
        reply: Any = body
        try:
            reply = import_module("google.genai.types").GenerateContentResponse._from_response(response=body, kwargs={})
        except Exception:
            fault("parsing a reply that was cut short")
        call.raise_if_cut_short(reply)


class _Stream(OpenStream):
    def __init__(self, call: Call, response: Any) -> None:
        self._call = call
        self._body: Json = {"running_usage": True}
        self._chunks: list[Any] = []
        # Reading from a twin keeps the response out of a cycle, so that dropping it ends the call at once.
        twin = copy(response)
        response.segments = partial(self._pass, twin)
        response.async_segments = partial(self._pass_async, twin)
        super().__init__(response)

    def _pass(self, twin: Any) -> Iterator[Any]:
        try:
            for chunk in twin.segments():
                self._take(chunk)
                yield chunk
        except BaseException as error:
            self._end(error)
            raise
        self._end()
        raise_if_cut_short(self._call, self._body)

    async def _pass_async(self, twin: Any) -> AsyncIterator[Any]:
        try:
            async for chunk in twin.async_segments():
                self._take(chunk)
                yield chunk
        except BaseException as error:
            self._end(error)
            raise
        self._end()
        await self._call.settled()
        raise_if_cut_short(self._call, self._body)

    def _take(self, chunk: Any) -> None:
        if self._call.first_chunk is None:
            self._call.note_first_chunk()
        self._chunks.append(chunk)
        if isinstance(chunk, dict) and "error" in chunk:  # The SDK raises on this chunk and reads no further.
            self._end()
        elif len(self._chunks) >= _CHUNKS_AT_ONCE:
            self._fold()

    def _fold(self) -> None:
        chunks, self._chunks = self._chunks, []
        try:
            for chunk in chunks:
                for event in mappings(gemini.repeated(chunk)):  # A gateway may answer with one JSON array.
                    gemini.fold(self._body, event)
        except Exception:
            fault("reading a stream")

    def _report(self, error: BaseException | None, dropped: bool) -> None:
        # The SDK cannot parse a stream that comes as a JSON array over several lines, yet it is billed.
        if error and isinstance(error.__cause__, JSONDecodeError):
            self._chunks.append(parse_object(error.__cause__.doc))
        self._fold()
        try:
            reply = gemini.read_reply(self._body)
        except Exception:
            fault("reading a reply")
            reply = Reply()
        reply.dropped = dropped and not reply.final
        self._call.finish(reply, error)
