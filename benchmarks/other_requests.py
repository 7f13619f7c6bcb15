"""CPU that a client's hook adds to a request that is not for a model: `python -m benchmarks.other_requests`.

A whole request varies by more than the hook takes, so the hook is timed around a method that does nothing.
"""

import asyncio
import time
import timeit
import urllib.request

import aiohttp
import botocore.client
import httpx
import requests
import urllib3

import otel_tokens
from tests.support.providers import ProviderServer

ROUNDS = 20_000
PATHS = ("/v1/orders/1742/items?page=2", "/v1/accounts/1742/events")  # The second ends like a route of a provider's.


async def _return_at_once(*_, **__):
    pass


def _await(coroutine):
    try:
        coroutine.send(None)
    except StopIteration:
        pass


def _calls(path, session, s3):
    url = f"http://127.0.0.1{path}"
    by_httpx, by_requests = httpx.Request("POST", url, json={}), requests.Request("POST", url, json={}).prepare()
    client, plain, opener = httpx.Client(), requests.Session(), urllib.request.build_opener()
    pool, by_urllib = urllib3.HTTPConnectionPool("127.0.0.1"), urllib.request.Request(url, b"{}")
    return {
        "httpx": lambda: client._send_handling_auth(by_httpx, auth=None),
        "requests, with urllib3": lambda: (plain.send(by_requests), pool.urlopen(method="POST", url=path)),
        "aiohttp": lambda: _await(session._request("POST", url)),
        "urllib": lambda: opener.open(by_urllib),
        "botocore, with urllib3": lambda: (s3._make_api_call("GetObject", {}), pool.urlopen("POST", path)),
    }


def _microseconds(call):
    return min(timeit.repeat(call, timer=time.process_time, number=ROUNDS, repeat=5)) / ROUNDS * 1e6


async def main():
    httpx.Client._send_handling_auth = requests.Session.send = urllib.request.OpenerDirector.open = lambda *_, **__: (
        None
    )
    urllib3.HTTPConnectionPool.urlopen = botocore.client.BaseClient._make_api_call = lambda *_, **__: None
    aiohttp.ClientSession._request = _return_at_once
    with ProviderServer() as server:
        s3 = server.boto3("s3")
    async with aiohttp.ClientSession() as session:
        calls = {(name, path): call for path in PATHS for name, call in _calls(path, session, s3).items()}
        alone = {key: _microseconds(call) for key, call in calls.items()}
        otel_tokens.instrument()
        for (name, path), call in calls.items():
            print(f"{name:26}{path:32}{_microseconds(call) - alone[name, path]:6.2f} µs")


if __name__ == "__main__":
    asyncio.run(main())
