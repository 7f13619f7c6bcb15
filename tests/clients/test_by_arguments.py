"""Model calls through curl_cffi and aiosonic."""

import asyncio
import json
import threading

import httpx
import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.support.model_server import Script

aiosonic, curl = pytest.importorskip("aiosonic"), pytest.importorskip("curl_cffi.requests")
PATH = "/v1/chat/completions"


def by_curl(url, body, timeout):
    return curl.post(url, json=body, timeout=timeout).content


def by_curl_in_chunks(url, body, timeout):
    options = {"data": json.dumps(body), "headers": ["X-App: 1"], "timeout": timeout}
    with curl.Session(base_url=url.removesuffix(PATH)) as session, session.stream("POST", PATH, **options) as response:
        return b"".join(response.iter_content())


def by_async_curl(stream):
    async def call(url, body, timeout):
        async with curl.AsyncSession() as session:
            response = await session.post(url, json=body, timeout=timeout, stream=stream)
            return await response.acontent() if stream else response.content

    return lambda *request: asyncio.run(call(*request))


def by_curl_beneath_httpx(url, body, timeout):
    class Transport(httpx.BaseTransport):
        def handle_request(self, request):
            response = curl.post(str(request.url), data=request.read(), headers=dict(request.headers), stream=True)
            return httpx.Response(response.status_code, content=response.iter_content())

    with httpx.Client(transport=Transport()) as client:
        return client.post(url, json=body, timeout=timeout).content


def by_aiosonic(stream):
    async def call(url, body, timeout):
        options = {"json": body, "timeouts": aiosonic.Timeouts(request_timeout=timeout)}
        async with aiosonic.HTTPClient() as client:
            if not stream:
                return await (await client.post(url, **options)).content()
            async with client.stream("POST", url, **options) as response:
                return b"".join([chunk async for chunk in response.iter_bytes()])

    return lambda *request: asyncio.run(call(*request))


CLIENTS = {
    "curl": by_curl,
    "curl-chunks": by_curl_in_chunks,
    "curl-async": by_async_curl(False),
    "curl-async-chunks": by_async_curl(True),
    "curl-httpx": by_curl_beneath_httpx,
    "aiosonic": by_aiosonic(False),
    "aiosonic-chunks": by_aiosonic(True),
}
each_mode = pytest.mark.parametrize("stream", [False, True])


def chat(stream=False):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}], "stream": stream}


@pytest.fixture(params=CLIENTS)
def ask(request, server):
    return lambda stream, timeout=20: CLIENTS[request.param](server.url + PATH, chat(stream), timeout)


@each_mode
def test_a_call_is_counted_unchanged_and_the_next_is_refused(server, ask, stream):
    server.ids = iter([1, 1])
    expected = ask(stream)
    with capture() as captured, otel_tokens.budget(calls=1):
        assert ask(stream) == expected
        with pytest.raises(otel_tokens.BudgetExceeded):
            ask(stream)
    [call], [_, bill] = captured.calls, server.bills
    assert (call.source, call.usage.input_tokens, call.usage.output_tokens) == ("reported", bill.input, bill.output)
    assert captured.named("uncounted call") == []


@each_mode
def test_a_reply_that_the_cap_cuts_raises(server, captured, ask, stream):
    server.respond = lambda body: Script(output=900)
    with pytest.raises(otel_tokens.BudgetExceeded) as raised, otel_tokens.budget(output_tokens=500):
        ask(stream)
    assert raised.value.reason == "cut_short"
    assert captured.usage.output_tokens == sum(bill.output for bill in server.bills) <= 500


def test_the_app_never_sees_the_rejection_of_our_change(server, captured, ask):
    server.script(status=400)
    assert ask(True).startswith(b"data: ")
    assert len(captured.calls) == 1


def test_an_error_reaches_the_app_and_is_not_charged(server, captured, ask):
    server.script(status=500, body={"error": "down"})
    assert (json.loads(ask(False)), captured.calls) == ({"error": "down"}, [])


@pytest.mark.parametrize("name", ["curl", "curl-async", "aiosonic"])
def test_a_call_that_times_out_is_charged(server, captured, name):
    server.script(hold=(hold := threading.Event()))
    with otel_tokens.budget(calls=5) as budget, pytest.raises(Exception, match=r"(?i)time|^$"):
        CLIENTS[name](server.url + PATH, chat(), 0.3)
    hold.set()
    assert budget.used.calls == 1


def test_a_body_that_goes_to_a_callback_is_counted(server, captured):
    chunks = []
    curl.post(server.url + PATH, json=chat(), content_callback=chunks.append)
    assert json.loads(b"".join(chunks))["usage"]["prompt_tokens"] == captured.usage.input_tokens


def test_a_session_that_raises_for_a_status_is_not_charged(server, captured):
    server.script(status=500)
    with curl.Session(raise_for_status=True) as session, pytest.raises(curl.exceptions.HTTPError):
        session.post(server.url + PATH, json=chat())
    assert captured.calls == []
