"""What an app sends and gets through an HTTP client is as it would be without us."""

import asyncio
import copy
import io
import json
import pickle
import threading
import urllib.request

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3

from otel_tokens.testing import capture
from tests.clients.readers import CLIENTS, OPENER
from tests.clients.test_http import PATH, chat, each_client
from tests.contract.client_drivers import JSON, NO_CERTIFICATES
from tests.contract.drivers import MESSAGES
from tests.support import payloads
from tests.support.model_server import Bill, Script

DUPLICATES = (copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)))
ORDER = b'{"order": 7, "lines": []}'


def by_httpx(url, data, module=httpx):
    with module.Client(verify=NO_CERTIFICATES) as client:
        return client.post(url, content=data)


def by_async_httpx(url, data):
    async def post():
        async with httpx.AsyncClient(verify=NO_CERTIFICATES) as client:
            return await client.post(url, content=data)

    return asyncio.run(post())


EAGER = {
    "httpx": by_httpx,
    "httpx2": lambda url, data: by_httpx(url, data, httpx2),
    "httpx-async": by_async_httpx,
    "requests": requests.post,
}


@pytest.mark.parametrize("post", EAGER.values(), ids=EAGER)
@pytest.mark.parametrize("stream", [False, True])
def test_a_response_can_be_duplicated(server, captured, post, stream):
    response = post(server.url + PATH, chat(stream=stream))
    assert [duplicate(response).content for duplicate in DUPLICATES] == [response.content] * 3
    assert len(captured.spans) == 1


def test_a_copy_of_an_open_response_does_not_end_its_call(server, captured):
    with (
        httpx.Client(verify=NO_CERTIFICATES) as client,
        client.stream("POST", server.url + PATH, content=chat(stream=True)) as response,
    ):
        for duplicate in DUPLICATES:
            assert vars(duplicate(response)).keys() <= vars(httpx.Response(200, request=response.request)).keys()
        assert captured.spans == []
        response.read()
    assert captured.usage.output_tokens == server.bills[0].output


def test_a_response_of_urllib_can_be_duplicated_once_read(server, captured):
    response = OPENER.open(server.url + PATH, chat())
    response.read()
    assert [duplicate(response).status for duplicate in DUPLICATES] == [200] * 3


@pytest.mark.parametrize("stream", [False, True])
def test_the_response_beneath_an_sdk_can_be_duplicated(server, captured, stream):
    create = server.openai().chat.completions.with_raw_response.create
    response = create(model="gpt-4o-mini", messages=MESSAGES, stream=stream).http_response
    content = response.read()
    assert [duplicate(response).content for duplicate in DUPLICATES] == [content] * 3


def body_for(call, pieces):
    async def slowly():
        for piece in pieces:
            yield piece

    return slowly() if call is CLIENTS["aiohttp"] else pieces


@each_client
@pytest.mark.parametrize("content", [ORDER, chat()], ids=["other", "model"])
@pytest.mark.parametrize("kind", ["pieces", "sized pieces", "file"])
def test_an_upload_keeps_its_headers(server, call, content, kind):
    def post():
        data = io.BytesIO(content) if kind == "file" else body_for(call, iter([content[:9], content[9:]]))
        call(server.url + PATH, data, JSON | ({"Content-Length": str(len(content))} if "sized" in kind else {}))

    server.respond = lambda body: Script(body={})
    if (call, kind) == (CLIENTS["requests"], "sized pieces"):
        kind = "pieces"  # It would send both headers.
    post()
    with capture() as captured:
        post()
    assert server.received[0] == server.received[1]
    assert len(captured.spans) == (content != ORDER)


@each_client
@pytest.mark.parametrize("start", [[b"[1,"], [b' {"a": 1}\n', b'{"a": 2}\n']], ids=["array", "lines"])
def test_an_upload_that_is_no_json_object_is_sent_as_it_comes(server, captured, call, start):
    def pieces():
        yield from start
        yield b" " * 2**17
        assert connected.wait(5)

    connected = threading.Event()
    server.verify_request = lambda *_: connected.set() or True
    server.script(body={})
    call(server.url + PATH, body_for(call, pieces()), JSON)
    assert server.last_data.startswith(b"".join(start))


@each_client
def test_an_upload_that_fails_raises_what_the_client_makes_of_it(server, call):
    def pieces():
        yield ORDER[:9]
        raise OSError("the disk is gone")

    def failure():
        with pytest.raises(Exception, match=r"disk is gone|Can not write") as raised:
            call(server.url + PATH, body_for(call, pieces()), JSON)
        return raised.type

    expected = failure()
    with capture():
        assert failure() is expected


def test_the_request_keeps_the_apps_own_body(server, captured):
    server.respond = lambda body: Script(body={})
    response = requests.post(server.url + PATH, data := iter([ORDER]), headers=JSON)
    assert response.request.body is data
    OPENER.open(request := urllib.request.Request(server.url + PATH, data := iter([ORDER]), JSON)).close()
    assert request.data is data


@pytest.fixture
def sized_stream(server):
    """The server states the length of an event stream, as a proxy that buffers does."""
    request = json.loads(chat(stream=True, stream_options={"include_usage": True}))
    events = payloads.build(PATH, request, Script(), Bill(1, 20, 9, False))
    server.respond = lambda body: Script(body=b"".join(payloads.frames(events)))
    server.headers["content-type"] = "text/event-stream"
    return server.url + PATH


@pytest.mark.parametrize("post", EAGER.values(), ids=EAGER)
def test_a_stream_that_was_read_has_its_length_without_the_usage(sized_stream, captured, post):
    response = post(sized_stream, chat(stream=True))
    assert b"prompt_tokens" not in response.content
    assert int(response.headers["content-length"]) == len(response.content)
    assert captured.usage.output_tokens == 9


def test_urllib3_has_the_length_without_the_usage(sized_stream, captured):
    response = urllib3.PoolManager().request("POST", sized_stream, body=chat(stream=True))
    assert int(response.headers["content-length"]) == len(response.data)


def test_a_stream_that_is_still_to_come_states_no_length(sized_stream, captured):
    async def by_aiohttp():
        async with aiohttp.ClientSession() as session, session.post(sized_stream, data=data) as response:
            assert response.content_length is None
            assert "content-length" not in response.headers
            await response.read()

    data = chat(stream=True)
    asyncio.run(by_aiohttp())
    with OPENER.open(sized_stream, data) as response:
        assert "content-length" not in response.headers
        response.read()
    with requests.post(sized_stream, data, stream=True) as response:
        assert "content-length" not in response.headers
        assert "content-length" not in response.raw.headers
        assert response.content
    with httpx.Client(verify=NO_CERTIFICATES) as client, client.stream("POST", sized_stream, content=data) as response:
        assert "content-length" not in response.headers
        response.read()
    assert captured.usage.output_tokens == 4 * 9
