"""A model call whose body or response we cannot follow is reported, and a spent budget refuses it."""

import asyncio
import http.client
import io
import json
from urllib.parse import urlsplit

import pytest

import otel_tokens
from otel_tokens.testing import capture
from tests.support.model_server import Script

PATH = "/v1/chat/completions"
BODY = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}).encode()
URL, POSTFIELDS, WRITEDATA = 10002, 10015, 10001


def pycurl():
    return pytest.importorskip("pycurl")


def header_by_header(url, data):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.putrequest("POST", urlsplit(url).path)
    connection.putheader("content-length", len(data))
    connection.endheaders()
    connection.send(data)
    with connection.getresponse() as response:
        return response.read()


def by_a_producer(url, data):
    async def produce(write):
        await write(data)

    async def call():
        return (
            await pytest.importorskip("tornado.httpclient")
            .AsyncHTTPClient()
            .fetch(url, method="POST", body_producer=produce)
        ).body

    return asyncio.run(call())


def from_a_pipe(url, data):
    aiohttp = pytest.importorskip("aiohttp")

    class Pipe(io.RawIOBase):
        readable, readinto = lambda _: True, io.BytesIO(data).readinto

    async def call():
        async with aiohttp.ClientSession() as session, session.post(url, data=Pipe()) as response:
            return await response.read()

    return asyncio.run(call())


def handle_for(url, data, kind=None):
    curl, reply = (kind or pycurl().Curl)(), io.BytesIO()
    for option, value in {URL: url.encode(), POSTFIELDS: data, WRITEDATA: reply}.items():
        curl.setopt(option, value)
    return curl, reply


def by_pycurl(url, data, kind=None):
    curl, reply = handle_for(url, data, kind)
    curl.perform()
    return reply.getvalue()


def by_a_multi_handle(url, data):
    (curl, reply), multi = handle_for(url, data), pycurl().CurlMulti()
    multi.add_handle(curl)
    while multi.perform()[1]:
        multi.select(0.01)
    return reply.getvalue()


def by_an_async_multi_handle(url, data):
    async def call():
        async with pycurl().AsyncCurlMulti() as multi:
            await multi.perform(curl)

    curl, reply = handle_for(url, data)
    asyncio.run(call())
    return reply.getvalue()


def by_curl_cffi(url, data):
    return by_pycurl(url, data, pytest.importorskip("curl_cffi").Curl)


each_client = pytest.mark.parametrize(
    "post",
    [
        header_by_header,
        by_a_producer,
        from_a_pipe,
        by_pycurl,
        by_a_multi_handle,
        by_an_async_multi_handle,
        by_curl_cffi,
    ],
)


@each_client
def test_it_is_reported_once_and_then_refused(server, captured, post):
    with otel_tokens.budget(calls=1):
        assert b"forty-two" in post(server.url + PATH, BODY)
        with pytest.raises(otel_tokens.BudgetExceeded):
            post(server.url + PATH, BODY)
    [span] = captured.named("uncounted call")
    assert span.attributes["otel_tokens.uncounted"] == "completions requests to 127.0.0.1 that we cannot read"
    assert (len(server.received), server.last_data) == (1, BODY)


@pytest.mark.parametrize("library", ["pycurl", "curl_cffi"])
def test_a_handle_that_was_set_up_before_instrumenting_is_refused_too(server, library):
    kind = pytest.importorskip(library).Curl
    own, first, second = (handle_for(server.url + path, BODY, kind)[0] for path in ("/orders", PATH, PATH))
    server.script(body=b"ok")
    with capture(), otel_tokens.budget(calls=1):
        own.perform()
        first.perform()
        with pytest.raises(otel_tokens.BudgetExceeded):
            second.perform()
    assert [received.path for received in server.received] == ["/orders", PATH]


@each_client
@pytest.mark.parametrize("path", ["/orders", "/v1/messages"])
def test_the_apps_own_api_is_left_alone(server, captured, post, path):
    server.script(body=b"ok")
    with otel_tokens.budget(calls=1) as budget:
        assert post(server.url + path, b'{"to": "me"}') == b"ok"
    assert (budget.used.calls, captured.spans) == (0, [])


def test_a_body_that_a_higher_client_has_found_harmless_is_not_reported_beneath_it(server, captured):
    server.script(body={})
    pytest.importorskip("requests").post(server.url + PATH, json={"to": "me"})
    assert (len(server.received), captured.spans) == (1, [])


def test_pycurl_tells_a_rejection_and_a_handle_can_be_used_again(server, captured):
    server.script(status=429)
    curl, _ = handle_for(server.url + "/v1/messages", BODY.replace(b"{", b'{"max_tokens": 9, ', 1))
    with otel_tokens.budget(calls=5) as budget:
        for calls in (0, 1):
            curl.perform()
            assert budget.used.calls == calls
        server.respond = lambda body: Script(body={})
        curl.setopt(pycurl().HTTPGET, 1)
        curl.perform()
    assert budget.used.calls == len(captured.named("uncounted call")) == 1


def test_pycurl_beneath_tornado_is_counted_once(server, captured):
    async def app():
        pycurl()
        client = pytest.importorskip("tornado.curl_httpclient").CurlAsyncHTTPClient(force_instance=True, max_clients=1)
        await asyncio.gather(*(client.fetch(server.url + PATH, method="POST", body=BODY) for _ in range(3)))
        client.close()

    asyncio.run(app())
    assert (len(captured.calls), captured.named("uncounted call")) == (3, [])


def test_pycurl_is_seen_through_what_was_made_before_and_gets_its_own_methods_back(server):
    own, perform = pycurl().Curl, pycurl().Curl.perform

    class Earlier(own):
        pass

    kinds = [own, Earlier, lambda handle=own(): handle]  # noqa: B008
    for _ in range(100):  # The interpreter has cached the methods.
        handle_for(server.url + PATH, BODY, own)
    with capture(), otel_tokens.budget(calls=9) as budget:

        class Later(pycurl().Curl, metaclass=type("Registered", (type,), {})):
            pass

        for kind in (*kinds, Later):
            by_pycurl(server.url + PATH, BODY, kind)
        assert budget.used.calls == len(server.bills) == 4
    assert pycurl().Curl is own and own.perform is perform
