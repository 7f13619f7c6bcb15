"""How an app calls each provider. A new provider joins the contract suite with one driver."""

import inspect
from contextlib import AsyncExitStack
from functools import cache
from importlib import import_module
from operator import attrgetter

from otel_tokens import Usage

SECRET = "okapi-5521"
PROMPT = f"What is the answer? My account is {SECRET}."
MESSAGES = [{"role": "user", "content": PROMPT}]


async def resolved(value):
    return await value if inspect.isawaitable(value) else value


async def entered(stack: AsyncExitStack, manager):
    return await stack.enter_async_context(manager) if hasattr(manager, "__aenter__") else stack.enter_context(manager)


@cache
def _idle_client(sdk):
    return import_module(sdk).Client(api_key="test", base_url="http://127.0.0.1")  # It sends nothing.


class Driver:
    """`open` gives what the app gets in each mode: a reply for the plain modes, else something to iterate."""

    plain_modes = ("plain", "raw", "streaming_response")
    stream_modes = ("stream", "raw_stream", "streaming_response_stream", "lines", "helper")
    name = sdk = resource = ""
    provider, operation, model = "openai", "chat", "gpt-4o-mini"
    server_class = None  # Where the provider needs another server than ModelServer.
    reports_input_first = False  # A stream's first event has the input count.
    usage = Usage(1200, 90, 1024, 0, 30)  # As much of test_success's bill as the format can tell.
    rejections = ("BadRequestError", "ClientError")  # The error types of an HTTP 400.
    is_free = False
    notices_broken_streams = True

    def request(self, stream):
        raise NotImplementedError

    def is_available(self, mode, is_async):
        """Old releases of an SDK lack some resources and helpers."""
        if not self.sdk:
            return True
        try:
            attrgetter(self.resource + (".stream" if mode == "helper" else ""))(_idle_client(self.sdk))
        except AttributeError:
            return False
        return True

    async def open(self, server, mode, is_async, stack):
        client = getattr(server, f"async_{self.sdk}" if is_async else self.sdk)()
        await entered(stack, client)
        resource = attrgetter(self.resource)(client)
        request = self.request(mode in self.stream_modes)
        if mode == "helper":
            return await entered(stack, resource.stream(**request))
        if mode in self.stream_modes:
            request["stream"] = True
        if mode in ("plain", "stream"):
            return await resolved(resource.create(**request))
        if mode in ("raw", "raw_stream"):
            response = await resolved(resource.with_raw_response.create(**request))
        else:
            response = await entered(stack, resource.with_streaming_response.create(**request))
        assert response.headers["content-type"]
        return response.iter_lines() if mode == "lines" else await resolved(response.parse())


class Chat(Driver):
    name, sdk, resource = "chat", "openai", "chat.completions"

    def request(self, stream):
        usage = {"stream_options": {"include_usage": True}} if stream else {}
        return {"model": self.model, "messages": MESSAGES} | usage


class Completions(Driver):
    name, sdk, resource = "completions", "openai", "completions"
    operation, model = "text_completion", "gpt-3.5-turbo-instruct"
    stream_modes = Driver.stream_modes[:-1]

    def request(self, stream):
        usage = {"stream_options": {"include_usage": True}} if stream else {}
        return {"model": self.model, "prompt": PROMPT} | usage


class Responses(Driver):
    name, sdk, resource = "responses", "openai", "responses"

    def request(self, stream):
        return {"model": self.model, "input": PROMPT}


class Embeddings(Driver):
    name, sdk, resource = "embeddings", "openai", "embeddings"
    operation, model = "embeddings", "text-embedding-3-small"
    stream_modes = ()
    usage = Usage(1200)

    def request(self, stream):
        return {"model": self.model, "input": PROMPT}


class Messages(Driver):
    name, sdk, resource = "messages", "anthropic", "messages"
    provider, model = "anthropic", "claude-sonnet-4-6"
    reports_input_first = True

    def request(self, stream):
        return {"model": self.model, "max_tokens": 500, "messages": MESSAGES}


class BetaMessages(Messages):
    name, resource = "beta_messages", "beta.messages"
