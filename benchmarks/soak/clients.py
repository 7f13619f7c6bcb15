"""Each way to make a call. It returns the reply, or an iterator over a stream's events that can be closed."""

import json
import urllib.request
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import anthropic
import httpx
import openai
import requests

from benchmarks.soak.fates import UNSTREAMED, fate_of
from tests.contract.client_drivers import JSON, NO_CERTIFICATES
from tests.support.gemini import gemini_client
from tests.support.providers import ProviderServer

_SHARED = ("chat", "responses", "anthropic", "gemini", "httpx", "botocore")
PATIENT, IMPATIENT = 59, 0.1
_CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


class Lines:
    """A plain client's stream. Like an SDK's, it holds the response, and is in no reference cycle."""

    def __init__(self, response, lines):
        self._response, self._lines = response, lines

    def __iter__(self):
        return self

    __aiter__ = __iter__

    def __next__(self):
        return next(self._lines)

    def __anext__(self):
        return anext(self._lines)

    def close(self):
        is_async = isinstance(getattr(self._response, "stream", None), httpx.AsyncByteStream)
        return self._response.aclose() if is_async else self._response.close()


class Call:
    def __init__(self, history, number, timeout):
        self.number, self.timeout, self.stream = number, timeout, fate_of(number) not in UNSTREAMED
        self.messages = [{"role": role, "content": text} for role, text in history]
        self.options = {"stream": self.stream, "timeout": timeout}

    def body(self):
        chat = {"model": "gpt-4o", "messages": self.messages, "max_tokens": self.number, "stream": self.stream}
        return json.dumps(chat).encode()

    def for_converse(self):
        messages = [each | {"content": [{"text": each["content"]}]} for each in self.messages]
        return {"modelId": _CLAUDE, "messages": messages, "inferenceConfig": {"maxTokens": self.number}}


class _Sdks:
    def __init__(self, urls, is_async):
        url, gemini_url, self._providers_url = urls
        self._chat_url = f"{self._providers_url}/v1/chat/completions"
        options = {"api_key": "test", "max_retries": 0, "timeout": 60}
        self._openai = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/v1", **options)
        self._anthropic = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=url, **options)
        self._gemini = gemini_client(gemini_url)
        self._models = (self._gemini.aio if is_async else self._gemini).models
        # A stream that waits for the garbage collector keeps its connection.
        limits = httpx.Limits(max_connections=None)
        self._httpx = (httpx.AsyncClient if is_async else httpx.Client)(verify=NO_CERTIFICATES, limits=limits)

    def send(self, api, history, number, timeout=PATIENT):
        return getattr(self, api)(Call(history, number, timeout))

    def chat(self, call):
        create = self._openai.chat.completions.create
        return create(model="gpt-4o", messages=call.messages, max_tokens=call.number, **call.options)

    def responses(self, call):
        create = self._openai.responses.create
        return create(model="gpt-5", input=call.messages, max_output_tokens=call.number, **call.options)

    def anthropic(self, call):
        create = self._anthropic.messages.create
        return create(model="claude-haiku-4-5", messages=call.messages, max_tokens=call.number, **call.options)

    def gemini(self, call):
        contents = [
            {"role": each["role"].replace("assistant", "model"), "parts": [{"text": each["content"]}]}
            for each in call.messages
        ]
        config = {"max_output_tokens": call.number, "automatic_function_calling": {"disable": True}}
        config["http_options"] = {"timeout": int(call.timeout * 1000)}
        method = self._models.generate_content_stream if call.stream else self._models.generate_content
        return method(model="gemini-2.5-flash", contents=contents, config=config)

    def _send_by_httpx(self, call):
        request = self._httpx.build_request("POST", self._chat_url, content=call.body(), timeout=call.timeout)
        return self._httpx.send(request, stream=call.stream)


class Clients(_Sdks):
    apis = (*_SHARED, "requests", "urllib")

    def __init__(self, urls):
        super().__init__(urls, is_async=False)
        self._session = requests.Session()
        self._opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=NO_CERTIFICATES))
        server = SimpleNamespace(url=self._providers_url)
        self._bedrock = {each: ProviderServer.boto3(server, read_timeout=each) for each in (PATIENT, IMPATIENT)}

    def httpx(self, call):
        response = self._send_by_httpx(call).raise_for_status()
        return Lines(response, response.iter_lines()) if call.stream else response.json()

    def requests(self, call):
        response = self._session.post(self._chat_url, call.body(), **call.options)
        response.raise_for_status()
        return Lines(response, response.iter_lines()) if call.stream else response.json()

    def urllib(self, call):
        response = self._opener.open(urllib.request.Request(self._chat_url, call.body(), JSON), timeout=call.timeout)
        return Lines(response, iter(response)) if call.stream else json.load(response)

    def botocore(self, call):
        client = self._bedrock[call.timeout]
        if not call.stream:
            return client.converse(**call.for_converse())
        events = client.converse_stream(**call.for_converse())["stream"]
        return Lines(events, iter(events))


class AsyncClients(_Sdks):
    apis = (*_SHARED, "aiohttp")

    def __init__(self, urls):
        super().__init__(urls, is_async=True)
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        enter = self._stack.enter_async_context
        self._stack.push_async_callback(self._gemini._api_client.aclose)
        self._session = await enter(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        server = SimpleNamespace(url=self._providers_url)
        self._bedrock = await enter(ProviderServer.aiobotocore(server, max_pool_connections=1000))
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def httpx(self, call):
        response = (await self._send_by_httpx(call)).raise_for_status()
        return Lines(response, response.aiter_lines()) if call.stream else response.json()

    async def aiohttp(self, call):
        response = await self._session.post(self._chat_url, data=call.body(), raise_for_status=True)
        return Lines(response, aiter(response.content)) if call.stream else await response.json()

    async def botocore(self, call):
        if not call.stream:
            return await self._bedrock.converse(**call.for_converse())
        events = (await self._bedrock.converse_stream(**call.for_converse()))["stream"]
        return Lines(events, aiter(events))
