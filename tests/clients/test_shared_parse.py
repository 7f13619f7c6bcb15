"""Beneath an SDK, a reply is parsed once, and the app cannot tell."""

import copy
import pickle

import httpx2

from otel_tokens.calls import reply_reader
from tests.contract.drivers import MESSAGES

BODY = {"model": "gpt-4o", "messages": MESSAGES}


def test_the_sdks_parse_is_the_only_one(server, captured, monkeypatch):
    monkeypatch.delattr(reply_reader, "parse_object")
    server.openai().chat.completions.create(**BODY)
    assert [call.usage.input_tokens for call in captured.calls] == [server.bills[0].input]


def test_the_bill_is_read_before_the_app_can_edit_it(server, captured):
    def erase_usage(body):
        body["usage"].clear()
        return body

    reply = server.openai().post("/chat/completions", body=BODY, cast_to=object, options={"post_parser": erase_usage})
    assert reply["usage"] == {}
    assert [call.usage.input_tokens for call in captured.calls] == [server.bills[0].input]


def test_nothing_of_ours_stays_on_the_response(server, captured):
    responses = []
    http_client = httpx2.Client(event_hooks={"response": [responses.append]})
    client = server.openai().with_options(http_client=http_client, max_retries=0)
    client.chat.completions.create(**BODY)
    client.chat.completions.with_raw_response.create(**BODY)
    assert [pickle.loads(pickle.dumps(each)).json()["model"] for each in responses] == ["gpt-4o"] * 2
    assert not any("json" in vars(each) for each in responses)
    assert len(captured.calls) == 2


def test_a_client_can_cache_or_rewrite_the_response(server, captured):
    class Rewriting(httpx2.Client):
        def send(self, *args, **kwargs):
            response = super().send(*args, **kwargs)
            pickle.dumps(response)
            rewritten = copy.copy(response)
            rewritten._content = response.content.replace(b"forty-two", b"hidden")
            return rewritten

    reply = server.openai().with_options(http_client=Rewriting()).chat.completions.create(**BODY)
    assert "hidden" in reply.choices[0].message.content
    assert [call.usage.input_tokens for call in captured.calls] == [server.bills[0].input]
