"""Model calls through httplib2, niquests, Tornado, curl_cffi and aiosonic."""

import asyncio
import json
import threading

import aiosonic
import httplib2
import httpx
import niquests
import pytest
from curl_cffi import requests as curl
from tornado.httpclient import AsyncHTTPClient

import otel_tokens
from otel_tokens.testing import capture
from tests.support.model_server import Script
from tests.support.providers import ProviderServer

PATH = "/v1/chat/completions"
JSON = {"content-type": "application/json"}


def encoded(body):
    return json.dumps(body).encode()


def by_httplib2(url, body, timeout):
    return httplib2.Http(proxy_info=None, timeout=timeout).request(url, "POST", encoded(body), JSON)[1]


def by_niquests(url, body, timeout):
    return niquests.post(url, encoded(body), headers=JSON, timeout=timeout, retries=0).content


def by_async_niquests(read=None):
    async def call(url, body, timeout):
        async with niquests.AsyncSession() as session:
            response = await session.post(url, encoded(body), headers=JSON, timeout=timeout, stream=bool(read))
            return await read(response) if read else response.content

    return lambda *request: asyncio.run(call(*request))


async def in_chunks(response):
    return b"".join([chunk async for chunk in await response.iter_content(40)])


def by_tornado(has_callback):
    async def call(url, body, timeout):
        chunks = []
        options = {"request_timeout": timeout, "streaming_callback": chunks.append if has_callback else None}
        response = await AsyncHTTPClient().fetch(url, False, method="POST", body=encoded(body), headers=JSON, **options)
        return response.body + b"".join(chunks)

    return lambda *request: asyncio.run(call(*request))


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
    "httplib2": by_httplib2,
    "niquests": by_niquests,
    "niquests-async": by_async_niquests(),
    "niquests-async-content": by_async_niquests(lambda response: response.content),
    "niquests-async-chunks": by_async_niquests(in_chunks),
    "tornado": by_tornado(False),
    "tornado-callback": by_tornado(True),
    "curl": by_curl,
    "curl-chunks": by_curl_in_chunks,
    "curl-async": by_async_curl(False),
    "curl-async-chunks": by_async_curl(True),
    "curl-httpx": by_curl_beneath_httpx,
    "aiosonic": by_aiosonic(False),
    "aiosonic-chunks": by_aiosonic(True),
}
# Their timeout is a lowest speed, which curl takes seconds to measure.
CURL_STREAMS = ("curl-chunks", "curl-async-chunks", "curl-httpx")
each_mode = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def server():
    with ProviderServer() as running:
        yield running


@pytest.fixture(params=CLIENTS)
def ask(request, server):
    def call(stream, timeout=20):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}], "stream": stream}
        return CLIENTS[request.param](server.url + PATH, body, timeout)

    return call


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


@pytest.mark.parametrize("ask", [name for name in CLIENTS if name not in CURL_STREAMS], indirect=True)
def test_a_call_that_times_out_is_charged(server, captured, ask):
    server.script(hold=(hold := threading.Event()))
    with otel_tokens.budget(calls=5) as budget, pytest.raises(Exception, match=r"(?i)time|^$"):
        ask(False, timeout=0.3)
    hold.set()
    assert budget.used.calls == 1
