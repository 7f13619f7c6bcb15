"""Model calls through httplib2, niquests and Tornado."""

import asyncio
import json
import threading

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.support.model_server import Script
from tests.support.providers import ProviderServer

JSON = {"content-type": "application/json"}


def by_httplib2(url, data, timeout):
    import httplib2

    return httplib2.Http(proxy_info=None, timeout=timeout).request(url, "POST", data, JSON)[1]


def by_niquests(url, data, timeout):
    import niquests

    return niquests.post(url, data, headers=JSON, timeout=timeout, retries=0).content


def by_async_niquests(read=None):
    async def call(url, data, timeout):
        import niquests

        async with niquests.AsyncSession() as session:
            response = await session.post(url, data, headers=JSON, timeout=timeout, stream=bool(read))
            return await read(response) if read else response.content

    return lambda *request: asyncio.run(call(*request))


async def in_chunks(response):
    return b"".join([chunk async for chunk in await response.iter_content(40)])


def by_tornado(has_callback):
    async def call(url, data, timeout):
        from tornado.httpclient import AsyncHTTPClient

        chunks = []
        options = {"request_timeout": timeout, "streaming_callback": chunks.append if has_callback else None}
        response = await AsyncHTTPClient().fetch(url, False, method="POST", body=data, headers=JSON, **options)
        return response.body + b"".join(chunks)

    return lambda *request: asyncio.run(call(*request))


CLIENTS = {
    "httplib2": by_httplib2,
    "niquests": by_niquests,
    "niquests-async": by_async_niquests(),
    "niquests-async-content": by_async_niquests(lambda response: response.content),
    "niquests-async-chunks": by_async_niquests(in_chunks),
    "tornado": by_tornado(False),
    "tornado-callback": by_tornado(True),
}
each_mode = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def server():
    with ProviderServer() as running:
        yield running


@pytest.fixture(params=CLIENTS)
def ask(request, server):
    def call(stream, timeout=20, folder=""):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}], "stream": stream}
        return CLIENTS[request.param](f"{server.url}{folder}/v1/chat/completions", json.dumps(body).encode(), timeout)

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


def test_a_call_that_times_out_is_charged(server, captured, ask):
    server.script(hold=(hold := threading.Event()))
    with otel_tokens.budget(calls=5) as budget, pytest.raises(Exception, match=r"(?i)time"):
        ask(False, timeout=0.5)
    hold.set()
    assert budget.used.calls == 1
