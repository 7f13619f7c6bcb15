"""How an app calls a model through a plain HTTP client, boto3, or the SDK of another provider."""

import json
import ssl
from importlib import import_module
from importlib.util import find_spec

from otel_tokens import Usage
from tests.contract.drivers import MESSAGES, PROMPT, Driver, entered, resolved
from tests.support.providers import ProviderServer

JSON = {"content-type": "application/json"}
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading them would take longer than a test.


class Stream:
    """The items of a response, which closing closes."""

    def __init__(self, items, close):
        self._items, self.close = items, close

    def __iter__(self):
        return iter(self._items)


class AsyncStream(Stream):
    def __aiter__(self):
        return aiter(self._items)


class ClientDriver(Driver):
    plain_modes, stream_modes = ("plain",), ("stream",)
    server_class = ProviderServer
    package = async_package = ""  # What each way needs; "" if there is no such way.

    def is_available(self, mode, is_async):
        package = self.async_package if is_async else self.package
        return bool(package and find_spec(package))


class Http(ClientDriver):
    rejections = ("400", "HTTPError")
    stream_modes = ("lines",)

    async def open(self, server, mode, is_async, stack):
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if mode == "lines" else {}
        data = json.dumps({"model": self.model, "messages": MESSAGES} | streaming).encode()
        return await self.post(f"{server.url}/v1/chat/completions", data, mode == "lines", is_async, stack)


class Httpx(Http):
    def __init__(self, package):
        self.name = self.package = self.async_package = package

    async def post(self, url, data, streams, is_async, stack):
        module = import_module(self.package)
        client = await entered(stack, (module.AsyncClient if is_async else module.Client)(verify=NO_CERTIFICATES))
        response = await resolved(client.send(client.build_request("POST", url, content=data), stream=streams))
        if not streams or response.is_error:
            return await (response.aread() if is_async else resolved(response.read()))
        if is_async:
            return AsyncStream(response.aiter_lines(), response.aclose)
        return Stream(response.iter_lines(), response.close)


class Requests(Http):
    name = package = "requests"

    async def post(self, url, data, streams, is_async, stack):
        response = import_module("requests").post(url, data, stream=streams)
        return Stream(response.iter_lines(), response.close) if streams and response.ok else response.content


class Aiohttp(Http):
    name = async_package = "aiohttp"

    async def post(self, url, data, streams, is_async, stack):
        session = await entered(stack, import_module("aiohttp").ClientSession())
        response = await entered(stack, session.post(url, data=data))
        return AsyncStream(response.content, response.close) if streams and response.ok else await response.read()


class Urllib(Http):
    name = package = "urllib"
    notices_broken_streams = False  # Its lines just end.

    async def post(self, url, data, streams, is_async, stack):
        module = import_module("urllib.request")
        opener = module.build_opener(module.HTTPSHandler(context=NO_CERTIFICATES))
        response = opener.open(module.Request(url, data, JSON))
        return response if streams else response.read()


class HttpClient(Http):
    name, package = "http.client", "http"
    notices_broken_streams = False

    async def post(self, url, data, streams, is_async, stack):
        host, _, path = url.removeprefix("http://").partition("/")
        connection = import_module("http.client").HTTPConnection(host)
        connection.request("POST", f"/{path}", data, JSON | {"connection": "close"})
        response = connection.getresponse()
        return response if streams and response.status == 200 else response.read()


class Urllib3(Http):
    name = package = "urllib3"

    async def post(self, url, data, streams, is_async, stack):
        response = import_module("urllib3").PoolManager().request("POST", url, body=data, preload_content=not streams)
        return Stream(response, response.close) if streams and response.status == 200 else response.data


class Lm15(Http):
    name, package, async_package = "lm15", "dspy", "dspy"

    async def post(self, url, data, streams, is_async, stack):
        module = import_module("dspy._vendor.lm15.transports")
        transport = await entered(stack, (module.StdlibAsyncTransport if is_async else module.StdlibTransport)())
        response = await resolved(transport.stream(module.TransportRequest("POST", url, [*JSON.items()], data)))
        if not streams or response.status != 200:
            return await resolved(response.read())
        if is_async:
            return AsyncStream(response.aiter_lines(), response.aclose)
        return Stream(response.iter_lines(), response.close)


class Converse(ClientDriver):
    name, package, async_package = "converse", "botocore", "aiobotocore"
    provider, model = "aws.bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    rejections, usage = ("ValidationException",), Usage(1200, 90, 1024)

    async def open(self, server, mode, is_async, stack):
        client = await entered(stack, server.aiobotocore()) if is_async else server.boto3()
        return await self.call(client, mode == "stream")

    async def call(self, client, streams):
        request = {"modelId": self.model, "messages": [{"role": "user", "content": [{"text": PROMPT}]}]}
        result = await resolved((client.converse_stream if streams else client.converse)(**request))
        return result["stream"] if streams else result


class InvokeClaude(Converse):
    name, usage, reports_input_first = "invoke_claude", Usage(1200, 90, 1024, 0, 30), True
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 500, "messages": MESSAGES}  # noqa: RUF012

    async def call(self, client, streams):
        method = client.invoke_model_with_response_stream if streams else client.invoke_model
        body = (await resolved(method(modelId=self.model, body=json.dumps(self.body))))["body"]
        return body if streams else await resolved(body.read())


class InvokeLlama(InvokeClaude):
    name, operation, model = "invoke_llama", "text_completion", "meta.llama3-1-70b-instruct-v1:0"
    async_package, usage, reports_input_first = "", Usage(1200, 90, 1024), False
    body = {"prompt": PROMPT}  # noqa: RUF012


class Groq(ClientDriver):
    name = package = async_package = provider = "groq"
    model = "llama-3.3-70b-versatile"

    async def open(self, server, mode, is_async, stack):
        groq, httpx = import_module("groq"), import_module("httpx")
        client_class, http_class = (groq.AsyncGroq, httpx.AsyncClient) if is_async else (groq.Groq, httpx.Client)
        http = http_class(verify=NO_CERTIFICATES)
        client = await entered(stack, client_class(base_url=server.url, api_key="test", http_client=http))
        # Groq sends a stream's usage unasked, which this server does not.
        streaming = {"stream": True, "extra_body": {"stream_options": {"include_usage": True}}}
        options = streaming if mode == "stream" else {}
        return await resolved(client.chat.completions.create(model=self.model, messages=MESSAGES, **options))


class Cohere(ClientDriver):
    name = package = async_package = provider = "cohere"
    model, usage, rejections = "command-a-03-2025", Usage(1200, 90), ("400",)

    async def open(self, server, mode, is_async, stack):
        cohere, httpx = import_module("cohere"), import_module("httpx")
        http = await entered(stack, (httpx.AsyncClient if is_async else httpx.Client)(verify=NO_CERTIFICATES))
        client = (cohere.AsyncClientV2 if is_async else cohere.ClientV2)("test", base_url=server.url, httpx_client=http)
        return await resolved(
            (client.chat_stream if mode == "stream" else client.chat)(model=self.model, messages=MESSAGES)
        )


class Ollama(ClientDriver):
    name = package = async_package = provider = "ollama"
    model, usage, rejections, is_free = "llama3.1", Usage(1200, 90), ("400",), True

    async def open(self, server, mode, is_async, stack):
        ollama = import_module("ollama")
        client = (ollama.AsyncClient if is_async else ollama.Client)(server.url, verify=NO_CERTIFICATES)
        await entered(stack, client._client)
        return await resolved(client.chat(self.model, MESSAGES, stream=mode == "stream"))


DRIVERS = [
    *(Httpx("httpx"), Httpx("httpx2"), Requests(), Aiohttp(), Urllib(), HttpClient(), Urllib3(), Lm15()),
    *(Converse(), InvokeClaude(), InvokeLlama(), Groq(), Cohere(), Ollama()),
]
