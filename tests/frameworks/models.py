"""LangChain models for the tests: real ones on a loopback server, and ones with no SDK beneath."""

import asyncio
from typing import Any

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field

from tests.frameworks.support import NO_KEEP_ALIVE, drain

USAGE = {"input_tokens": 120, "output_tokens": 30, "total_tokens": 150}


def chat_openai(server, **options):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(
        model="gpt-4o", base_url=server.url + "/v1", api_key="test", max_retries=0, **NO_KEEP_ALIVE, **options
    )


def chat_anthropic(server, **options):
    chat = pytest.importorskip("langchain_anthropic").ChatAnthropic
    return chat(
        model="claude-sonnet-4-5", base_url=server.url, api_key="test", max_retries=0, **NO_KEEP_ALIVE, **options
    )


class ChatLocal(BaseChatModel):
    model: str = "local-1"
    max_tokens: int | None = None
    usage: Any = Field(default_factory=USAGE.copy)
    fail_after: int | None = None
    seen: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "local"

    def _ending(self, options):
        self.seen.append(options)
        cap = options.get("max_tokens", self.max_tokens)
        cut = cap is not None and cap < self.usage["output_tokens"]
        usage = {**self.usage, "output_tokens": cap} if cut else self.usage
        return {"usage_metadata": usage, "response_metadata": {"finish_reason": "length" if cut else "stop"}}

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        if self.fail_after is not None:
            raise ConnectionError("down")
        return ChatResult(generations=[ChatGeneration(message=AIMessage("one two three ", **self._ending(kwargs)))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        ending = self._ending(kwargs)
        for place, word in enumerate(("one ", "two ", "three ")):
            if place == self.fail_after:
                raise ConnectionError("down")
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        yield ChatGenerationChunk(message=AIMessageChunk("", **ending))


class ChatLocalAsync(ChatLocal):
    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        return self._generate(messages, stop, **kwargs)

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self._stream(messages, stop, **kwargs):
            yield chunk


def _v3(model, prompt):
    if not hasattr(model, "_iter_v2_events"):
        pytest.skip("this release has no v3 events")
    return model.stream_events(prompt, version="v3").output


def _v3_async(model, prompt):
    if not hasattr(model, "_aiter_v2_events"):
        pytest.skip("this release has no v3 events")

    async def read():
        return await (await model.astream_events(prompt, version="v3"))

    return asyncio.run(read())


WAYS = {
    "invoke": lambda model, prompt: model.invoke(prompt),
    "ainvoke": lambda model, prompt: asyncio.run(model.ainvoke(prompt)),
    "stream": lambda model, prompt: drain(model.stream(prompt)),
    "astream": lambda model, prompt: drain(model.astream(prompt)),
    "batch": lambda model, prompt: model.batch([prompt]),
    "abatch": lambda model, prompt: asyncio.run(model.abatch([prompt])),
    "events": lambda model, prompt: drain(model.astream_events(prompt, version="v2")),
    "v3": _v3,
    "v3_async": _v3_async,
}
every_way = pytest.mark.parametrize("ask", WAYS.values(), ids=WAYS)
