"""Calls through plain HTTP clients, botocore and other providers' SDKs, for `benchmarks.overhead`.

These clients have no common way to answer from memory, so the answers come from a server in another process, whose CPU
time is not counted.
"""

import asyncio
import json
import os
import threading
import time
from contextlib import AsyncExitStack
from functools import partial

from benchmarks.workloads import text
from tests.contract.client_drivers import JSON, NO_CERTIFICATES
from tests.support.model_server import Script
from tests.support.providers import ProviderServer

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
CHAT = "/v1/chat/completions"
_KEPT_OPEN = []  # aiohttp complains of a session that is dropped.


def _start_server(words):
    server, parent = ProviderServer(), os.getpid()
    script = Script(text=text(words))
    server.respond = lambda body: server.received.clear() or script

    def serve():
        threading.Thread(target=server.serve_forever, daemon=True).start()
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(0)

    if not os.fork():  # A daemon of multiprocessing's may have no children.
        serve()
    return server


def _posting(post):
    """Return a client that sends chat completions with a function that takes a URL and bytes."""

    def client(server):
        send = post()
        return lambda messages, stream: send(
            server.url + CHAT, json.dumps({"model": "gpt-4o", "messages": messages, "stream": stream}).encode()
        )

    return client


def _httpx():
    import httpx

    client = httpx.Client(verify=NO_CERTIFICATES)
    return lambda url, data: client.post(url, content=data)


def _requests():
    import requests

    return requests.Session().post


def _urllib():
    import urllib.request

    return lambda url, data: urllib.request.urlopen(url, data).read()


def _urllib3():
    import urllib3

    pool = urllib3.PoolManager()
    return lambda url, data: pool.request("POST", url, body=data)


def _aiohttp():
    import aiohttp

    async def start():
        return aiohttp.ClientSession()

    async def post(url, data):
        async with session.post(url, data=data) as response:
            await response.read()

    loop = asyncio.Runner()
    session = loop.run(start())
    return lambda url, data: loop.run(post(url, data))


def _lm15():
    from dspy._vendor.lm15.transports import StdlibTransport, TransportRequest

    transport = StdlibTransport()
    return lambda url, data: transport.stream(TransportRequest("POST", url, [*JSON.items()], data)).read()


def _for_converse(messages):
    return {"modelId": CLAUDE, "messages": [each | {"content": [{"text": each["content"]}]} for each in messages]}


def _converse(server):
    client = server.boto3()
    return lambda messages, stream: (
        list(client.converse_stream(**_for_converse(messages))["stream"])
        if stream
        else client.converse(**_for_converse(messages))
    )


def _converse_async(server):
    loop, stack = asyncio.Runner(), AsyncExitStack()
    client = loop.run(stack.enter_async_context(server.aiobotocore()))

    async def call(messages, stream):
        if not stream:
            return await client.converse(**_for_converse(messages))
        return [event async for event in (await client.converse_stream(**_for_converse(messages)))["stream"]]

    return lambda messages, stream, stack=stack: loop.run(call(messages, stream))


def _invoke(server):
    client = server.boto3()

    def call(messages, stream):
        body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 999, "messages": messages})
        method = client.invoke_model_with_response_stream if stream else client.invoke_model
        return list(method(modelId=CLAUDE, body=body)["body"])

    return call


def _groq(server):
    import groq

    create = partial(
        groq.Groq(base_url=server.url, api_key="none").chat.completions.create, model="llama-3.1-8b-instant"
    )
    usage = {"stream_options": {"include_usage": True}}  # Groq itself sends it unasked.
    return lambda messages, stream: list(create(messages=messages, stream=stream, extra_body=usage))


def _cohere(server):
    import cohere

    client = cohere.ClientV2("none", base_url=server.url)
    return lambda messages, stream: list(
        (client.chat_stream if stream else client.chat)(model="command-a-03-2025", messages=messages)
    )


def _ollama(server):
    import ollama

    client = ollama.Client(server.url)
    return lambda messages, stream: list(client.chat("llama3.1", messages, stream=stream))


POSTS = {"httpx": _httpx, "requests": _requests, "aiohttp": _aiohttp, "urllib": _urllib, "urllib3": _urllib3}
CLIENTS = {name: _posting(post) for name, post in (POSTS | {"DSPy's lm15": _lm15}).items()} | {
    "botocore Converse": _converse,
    "aiobotocore Converse": _converse_async,
    "botocore InvokeModel": _invoke,
    "groq": _groq,
    "cohere": _cohere,
    "ollama": _ollama,
}


def calls(client, turns, stream):
    """With `turns`, a conversation that starts that long and grows for 30 more. Else each call is a new question."""
    call = client(_start_server(500 if stream else 10))
    _KEPT_OPEN.append(call)
    texts = [{"role": role, "content": text(400)} for _ in range(turns + 31) for role in ("user", "assistant")]
    while True:
        opening = [{"role": "user", "content": text(12)}]
        for turn in range(turns, turns + 30) if turns else [0]:
            call(opening + texts[1 : 2 * turn + 1], stream)
            yield 1


SIZES = {"small": (0, False), "400 KB": (75, False), "500 chunks": (0, True)}
WORKLOADS = {
    f"{name}, {size}": partial(calls, client, *shape)
    for name, client in CLIENTS.items()
    for size, shape in SIZES.items()
}
