"""Drives a Call around `request` on the base clients of the openai and anthropic SDKs, which share their design.

`request` sees each call once, outside the retry loop. `_process_response` sees the HTTP response before it is parsed,
so a billed reply is counted even when parsing then fails.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from otel_tokens import engine as engines
from otel_tokens.admission import admit_uncounted, admit_uncounted_async
from otel_tokens.call import Call
from otel_tokens.engine import Engine
from otel_tokens.formats.body import BodyReader
from otel_tokens.guard import fault
from otel_tokens.integrations import strict, uncounted
from otel_tokens.integrations.patching import wrap
from otel_tokens.integrations.tap import observe
from otel_tokens.model import Json, Reply

Begin = Callable[[Engine, Any, Any], "Exchange | None"]  # (engine, client, options)


class Exchange:
    """One `request`. It travels as `options.post_parser`, the one field that the SDKs copy along and hand back."""

    def __init__(self, call: Call, options: Any) -> None:
        self.call = call
        self._post_parser = options.post_parser
        self._answered = False

    def __call__(self, parsed: Any) -> Any:
        call = self.call
        if call.capped_fields:
            if call.reply and not call.turn and call.is_cut_short(call.reply):
                return parsed  # Half a reply fits no schema, and `hand_over` is about to say why.
            strict.check_after_stream(call, parsed)
        return self._post_parser(parsed) if callable(self._post_parser) else parsed

    def __deepcopy__(self, memo: Any) -> "Exchange":
        return self

    def prepare(self, options: Any) -> None:
        """The last change to the options before they are sent."""
        vars(options)["post_parser"] = self
        if self.call.capped_fields:
            strict.set_cap(self.call, options)

    def should_resend(self, error: Exception, options: Any) -> bool:
        """Whether the failure may be due to a change of ours, which has then been undone."""
        return False

    def received(self, response: Any) -> None:
        if self._answered:  # Middleware sent a further request, which is billed as well.
            self.returned()
            self.call = self.call.resume()
        self._answered = True
        call = self.call
        request = call.request
        if request.stream:
            body, aws_frames = request.body, "eventstream" in response.headers.get("content-type", "")
            needs_content = call.engine.emitter.captures_content or "thread" in body or body.get("n", 1) != 1
            reader = BodyReader(
                request.format, True, needs_content, aws_frames, bool(request.tools or request.hidden_input)
            )
            first_chunk = call.note_first_chunk
        else:
            reader, first_chunk = BodyReader(request.format, False), None
        call.reply = observe(response, reader, partial(self.finish, call), first_chunk)

    def returned(self) -> None:
        call = self.call
        if call.reply or not self._answered:
            self.finish(call, call.reply or Reply(), None)

    def hand_over(self, result: Any) -> Any:
        """Raises if a strict budget cut the reply short, or has `result` do so once it has been read."""
        call = self.call
        if call.capped_fields:
            call.raise_if_cut_short(result)
            if not call.reply:
                strict.check_after_body(call, result)
        return result

    def finish(self, call: Call, reply: Reply, error: BaseException | None) -> None:
        call.finish(reply, error)


def route_of(client: Any, options: Any) -> str:
    """The path as the SDK's own methods spell it. `client.post` also takes one without the slash, or a whole URL."""
    path: str = options.url.partition("?")[0]
    return path if path.startswith("/") else "/" + path.removeprefix(str(client.base_url))


def body_of(options: Any) -> Json | None:
    """`extra_body` overrides the body, and is merged into it only later."""
    body, extra = options.json_data, options.extra_json
    if not isinstance(body, dict):
        return None
    return {**body, **extra} if extra else body


def change_body(options: Any, changes: Json) -> None:
    vars(options)["extra_json"] = {**(options.extra_json or {}), **changes}


def patch_clients(
    module: ModuleType,
    begin: Begin,
    describe: uncounted.Describe,
    needs_preparing: Callable[[Any, Any], bool] | None = None,
) -> None:
    """`describe` names a POST that is billed and that `begin` does not count.

    `needs_preparing` tells when the SDK must first put the body in its final form. What that raises is its own.
    """

    def is_uncounted(options: Any) -> bool:
        return getattr(options, "method", None) == "post" and bool(uncounted.name_of(describe, options))

    def start(client: Any, options: Any) -> Exchange | None:
        try:
            return begin(engines.active, client, options) if engines.active else None
        except Exception:
            fault("reading a request")
            return None

    def request(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        cast_to, options, more, kwargs = _arguments(*args, **kwargs)
        if needs_preparing and needs_preparing(client, options):
            options = client._copy_and_prepare(options)
        exchange = start(client, options)
        if exchange is None:
            if (engine := engines.active) and is_uncounted(options):
                admit_uncounted(engine)
            return wrapped(cast_to, options, *more, **kwargs)
        exchange.call.admit()
        with exchange.call:
            exchange.prepare(options)
            while True:
                try:
                    result = wrapped(cast_to, options, *more, **kwargs)
                    break
                except Exception as error:
                    if not (strict.recap(exchange.call, options, error) or exchange.should_resend(error, options)):
                        raise
        exchange.returned()
        return exchange.hand_over(result)

    async def request_async(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        cast_to, options, more, kwargs = _arguments(*args, **kwargs)
        if needs_preparing and needs_preparing(client, options):
            options = await client._copy_and_prepare(options)
        exchange = start(client, options)
        if exchange is None:
            if (engine := engines.active) and is_uncounted(options):
                await admit_uncounted_async(engine)
            return await wrapped(cast_to, options, *more, **kwargs)
        await exchange.call.admit_async()
        with exchange.call:
            exchange.prepare(options)
            while True:
                try:
                    result = await wrapped(cast_to, options, *more, **kwargs)
                    break
                except Exception as error:
                    if not (strict.recap(exchange.call, options, error) or exchange.should_resend(error, options)):
                        raise
        exchange.returned()
        await exchange.call.settled()
        return exchange.hand_over(result)

    wrap(module, "SyncAPIClient.request", request)
    wrap(module, "AsyncAPIClient.request", request_async)
    wrap(module, "SyncAPIClient._process_response", _process_response)
    wrap(module, "AsyncAPIClient._process_response", _process_response)


def _arguments(cast_to: Any, options: Any, *more: Any, **kwargs: Any) -> tuple[Any, Any, Any, Any]:
    return cast_to, options, more, kwargs


def _process_response(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    try:
        listener = kwargs["options"].post_parser
        if hasattr(listener, "received") and kwargs["response"].status_code < 300:
            listener.received(kwargs["response"])
    except Exception:
        fault("reading a response")
    return wrapped(*args, **kwargs)
