"""Beside another call, one under a small budget runs on a share of it, and is sent again if its reply needs more."""

import json
import threading

import pytest

import otel_tokens
from tests.clients.readers import READERS
from tests.contract.client_drivers import JSON, InvokeClaude
from tests.contract.drivers import MESSAGES
from tests.support.model_server import Script

BODY = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 60_000, "messages": MESSAGES}


def by_botocore(server):
    return server.boto3().invoke_model(modelId=InvokeClaude.model, body=json.dumps(BODY))["body"].read()


@pytest.mark.parametrize("name", [*READERS, "botocore"])
def test_the_app_gets_one_whole_reply(server, captured, name):
    url, arrived, release = f"{server.url}/model/{InvokeClaude.model}/invoke", threading.Event(), threading.Event()

    def respond(body):
        if body["max_tokens"] == 100:
            arrived.set()
            return Script(hold=release)
        release.set()
        return Script(output=20_000)

    server.respond, small = respond, json.dumps(BODY | {"max_tokens": 100}).encode()
    with otel_tokens.budget(output_tokens=50_000) as budget:
        server.script()  # A share goes by the replies that have been seen.
        READERS["urllib-read"](url, small, JSON)
        other = threading.Thread(target=READERS["urllib-read"], args=(url, small, JSON))
        other.start()
        arrived.wait(20)
        seen = by_botocore(server) if name == "botocore" else READERS[name](url, json.dumps(BODY).encode(), JSON)
        other.join()
    assert sorted(bill.truncated for bill in server.bills) == [False, False, False, True]
    assert budget.used.output_tokens == captured.usage.output_tokens == sum(bill.output for bill in server.bills)
    assert "end_turn" in str(b"".join(seen) if name == "urllib-sized" else seen)
