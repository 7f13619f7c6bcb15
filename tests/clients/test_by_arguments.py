"""Options that only curl_cffi has. What every client must do is in compat/test_more_clients.py."""

import json

import pytest

curl = pytest.importorskip("curl_cffi.requests")
PATH = "/v1/chat/completions"
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}


def test_a_body_that_goes_to_a_callback_is_counted(server, captured):
    chunks = []
    curl.post(server.url + PATH, json=CHAT, content_callback=chunks.append)
    assert json.loads(b"".join(chunks))["usage"]["prompt_tokens"] == captured.usage.input_tokens


def test_a_session_that_raises_for_a_status_is_not_charged(server, captured):
    server.script(status=500)
    with curl.Session(raise_for_status=True) as session, pytest.raises(curl.exceptions.HTTPError):
        session.post(server.url + PATH, json=CHAT)
    assert captured.calls == []
