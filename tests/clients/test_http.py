"""Plain HTTP clients: every way of sending a body and of reading one."""

import gzip
import http.client
import io
import json
import threading

import httpx
import pytest
import requests

import otel_tokens
from otel_tokens.testing import capture
from tests.clients.readers import CLIENTS, OPENER, READERS, until_empty
from tests.contract.client_drivers import JSON, NO_CERTIFICATES
from tests.contract.drivers import MESSAGES
from tests.support.model_server import Script

PATH = "/v1/chat/completions"


def chat(**more):
    return json.dumps({"model": "gpt-4o-mini", "messages": MESSAGES} | more).encode()


each_client = pytest.mark.parametrize("call", CLIENTS.values(), ids=CLIENTS)


def billed(server):
    return server.bills[-1].input, server.bills[-1].output


@pytest.mark.parametrize("call", READERS.values(), ids=READERS)
def test_every_way_of_reading_is_counted_and_gives_the_same(server, call):
    # Without `stream_options`, we ask for the usage and must hide it. That cannot be done inside gzip.
    for server.compresses, data in (
        (False, chat()),
        (False, chat(stream=True)),
        (True, chat()),
        (True, chat(stream=True, stream_options={"include_usage": True})),
    ):
        server.ids = iter([1, 1])
        expected = call(server.url + PATH, data, JSON)
        with capture() as captured:
            assert call(server.url + PATH, data, JSON) == expected
            [span] = captured.spans
        assert (captured.usage.input_tokens, captured.usage.output_tokens) == billed(server)
        assert span.attributes["otel_tokens.usage.source"] == "reported"


def test_a_body_is_counted_when_only_the_raw_file_is_kept(server, captured):
    raw = requests.post(server.url + PATH, chat(), stream=True).raw
    assert json.load(raw)["usage"]["completion_tokens"] == captured.usage.output_tokens > 0


def test_a_method_keeps_its_response_alive(server, captured):
    assert until_empty(OPENER.open(server.url + PATH, chat(stream=True)).readline).endswith(b"[DONE]\n\n")
    with httpx.Client(verify=NO_CERTIFICATES) as client:
        request = client.build_request("POST", server.url + PATH, content=chat(stream=True))
        assert b"".join(client.send(request, stream=True).iter_raw()).endswith(b"[DONE]\n\n")
    assert captured.usage.output_tokens == sum(bill.output for bill in server.bills)


def test_a_body_that_is_read_by_its_length_ends_its_call(server, captured):
    response = OPENER.open(server.url + PATH, chat())
    response.read(int(response.headers["content-length"]))
    assert (captured.usage.input_tokens, captured.usage.output_tokens) == billed(server)


@each_client
@pytest.mark.parametrize("kind", ["gzip", "pieces", "file"])
def test_every_kind_of_request_body_is_counted_and_capped(server, captured, call, kind):
    async def slowly():
        for piece in pieces:
            yield piece

    pieces, headers = [chat()[:20], chat()[20:]], JSON
    if kind == "gzip":
        data, headers = gzip.compress(chat()), JSON | {"content-encoding": "gzip"}
    elif kind == "file":
        data = io.BytesIO(chat())
    else:
        data = slowly() if call is CLIENTS["aiohttp"] else iter(pieces)
    with otel_tokens.budget(output_tokens=500):
        call(server.url + PATH, data, headers)
    [received] = server.received
    assert received.body["messages"] == MESSAGES
    assert received.body["max_completion_tokens"] <= 500
    assert (captured.usage.input_tokens, captured.usage.output_tokens) == billed(server)


@each_client
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_the_cap_cuts_raises(server, captured, call, stream):
    server.respond = lambda body: Script(output=900)
    with pytest.raises(otel_tokens.BudgetExceeded) as raised, otel_tokens.budget(output_tokens=500):
        call(server.url + PATH, chat(stream=stream), JSON)
    assert raised.value.reason == "cut_short"
    assert captured.usage.output_tokens == sum(bill.output for bill in server.bills) <= 500


@pytest.mark.parametrize("name", ["requests", "httpx", "aiohttp", "urllib3"])
def test_a_redirected_call_is_billed_once(server, captured, name):
    CLIENTS[name](f"{server.url}/moved{PATH}", chat(stream=True), JSON)
    assert (captured.usage.input_tokens, captured.usage.output_tokens) == billed(server)


@each_client
def test_a_server_that_rejects_the_usage_option_gets_the_request_unchanged(server, captured, call):
    server.script(status=400)
    call(server.url + PATH, chat(stream=True), JSON)
    assert ["stream_options" in received.body for received in server.received] == [True, False]
    assert len(captured.spans) == 1


def test_a_rejected_attempt_gives_its_connection_back(server, captured):
    server.script(status=400)
    with httpx.Client(verify=NO_CERTIFICATES, limits=httpx.Limits(max_connections=1)) as client:
        assert client.post(server.url + PATH, content=chat(stream=True)).status_code == 200


@each_client
def test_a_call_that_cannot_connect_is_not_charged(server, captured, call):
    server.shutdown()
    server.socket.shutdown(2)  # The port stays ours, and refuses.
    with pytest.raises(Exception, match=r"(?i)refused|connect"), otel_tokens.budget(calls=5) as budget:
        call(server.url + PATH, chat(), JSON)
    assert budget.used.calls == 0
    assert captured.spans[0].attributes["error.type"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/chat", {"messages": MESSAGES, "room": 7}),
        ("/api/chat", {"model": "XC90", "messages": MESSAGES, "dealer": 7}),
        ("/api/generate", {"model": "invoice", "prompt": "Q3", "customer": 7}),
        ("/api/generate", {"model": "llama3.1", "keep_alive": 0}),
        ("/v1/chat", {"message": "hello"}),
        ("/v1/embed", {"url": "a video", "model": "player"}),
        ("/v1/messages", {"to": "+15550100", "messages": ["hello"]}),
        ("/surveys/4/responses", {"input": "yes"}),
        ("/tasks/completions", {"task": 3}),
        ("/model/7/invoke", {"action": "restart"}),
        ("/model/7/converse", {"messages": ["hello"]}),
        ("/v1/rerank", {"model": "popular", "query": "shoes"}),
        ("/v1/batches", {"input_file_id": "payroll"}),
    ],
)
def test_an_unrelated_api_is_neither_counted_nor_refused(server, captured, path, body):
    with otel_tokens.budget(tokens=1):
        for call in CLIENTS.values():
            server.script(body={"usage": {"prompt_tokens": 5}})
            call(server.url + path, json.dumps(body).encode(), JSON)
    assert [received.body for received in server.received] == [body] * len(CLIENTS)
    assert captured.spans == []


def test_the_body_of_another_request_is_left_to_the_client(server, captured):
    def pieces():
        yield b"{}"

    server.script(body={})
    response = requests.post(f"{server.url}/v1/orders", data := pieces(), headers=JSON)
    assert response.request.body is data
    assert server.received[0].headers["transfer-encoding"] == "chunked"


def test_a_connection_of_http_client_is_refused_and_used_again(server, captured):
    connection = http.client.HTTPConnection(*server.server_address)
    with otel_tokens.budget(calls=2):
        connection.request("POST", PATH, chat())
        connection.close()  # Its response is never asked for.
        connection.request("POST", PATH, chat())
        assert json.load(connection.getresponse())["usage"]
        with pytest.raises(otel_tokens.BudgetExceeded):
            connection.request("POST", PATH, chat())
        server.script(body={"order": 7})
        connection.request("POST", PATH, b"{}")
        assert json.load(connection.getresponse()) == {"order": 7}
    connection.close()
    assert len(server.bills) == len(captured.named("chat")) == 2


def test_http_client_raises_a_timeout_from_getresponse(server, captured):
    server.script(hold=(hold := threading.Event()))
    connection = http.client.HTTPConnection(*server.server_address, timeout=0.05)
    with otel_tokens.budget(calls=2) as budget:
        connection.request("POST", PATH, chat())
        with pytest.raises(TimeoutError):
            connection.getresponse()
    hold.set()
    connection.close()
    assert budget.used.calls == 1
