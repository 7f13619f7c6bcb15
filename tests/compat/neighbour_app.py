"""An app with other instrumentation beside ours. It prints what it saw, and saves everyone's spans.

python -m tests.compat.neighbour_app NEIGHBOUR first|second MODEL_URL GEMINI_URL FOLDER
"""

import asyncio
import json
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import otel_tokens
from otel_tokens.telemetry.export.save import SpanSaver
from tests.compat import offline
from tests.support.gemini import gemini_client

INSTRUMENTORS = {
    "OpenTelemetry GenAI": (
        "opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",
        "opentelemetry.instrumentation.genai.anthropic:AnthropicInstrumentor",
        "opentelemetry.instrumentation.genai.langchain:LangChainInstrumentor",
        "opentelemetry.instrumentation.google_genai:GoogleGenAiSdkInstrumentor",
    ),
    "OpenLLMetry": (
        "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
        "opentelemetry.instrumentation.anthropic:AnthropicInstrumentor",
        "opentelemetry.instrumentation.langchain:LangchainInstrumentor",
        "opentelemetry.instrumentation.google_generativeai:GoogleGenerativeAiInstrumentor",
    ),
    "OpenInference": (
        "openinference.instrumentation.openai:OpenAIInstrumentor",
        "openinference.instrumentation.anthropic:AnthropicInstrumentor",
        "openinference.instrumentation.langchain:LangChainInstrumentor",
        "openinference.instrumentation.google_genai:GoogleGenAIInstrumentor",
    ),
    "HTTP": (
        "opentelemetry.instrumentation.httpx:HTTPXClientInstrumentor",
        "opentelemetry.instrumentation.httpx:HTTPX2ClientInstrumentor",
    ),
}
MESSAGES = [{"role": "user", "content": "What is the answer?"}]
CHAT = {"model": "gpt-4o-mini", "messages": MESSAGES}
CLAUDE = {"model": "claude-sonnet-4-6", "max_tokens": 500, "messages": MESSAGES}
GEMINI = {"model": "gemini-2.5-flash", "contents": "What is the answer?"}


def switch_on(neighbour, clients, undo):
    if neighbour == "Logfire":
        import logfire

        undo.enter_context(logfire.instrument_openai())
        undo.enter_context(logfire.instrument_anthropic())
    elif neighbour == "Logfire per client":
        import logfire

        undo.enter_context(logfire.instrument_openai(clients[:2]))
    for name in INSTRUMENTORS.get(neighbour, ()):
        module, _, kind = name.partition(":")
        instrumentor = getattr(import_module(module), kind)()
        instrumentor.instrument()
        undo.callback(instrumentor.uninstrument)


def calls(url, gemini_url, gpt, async_gpt, claude, async_claude):
    from langchain_openai import ChatOpenAI

    gemini, loop = gemini_client(gemini_url), asyncio.new_event_loop()
    chain = ChatOpenAI(model="gpt-4o-mini", base_url=f"{url}/v1", api_key="test")

    def text_of(chunks):
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    def claude_stream():
        with claude.messages.stream(**CLAUDE) as stream:
            return stream.get_final_text()

    async def async_stream():
        return text_of([chunk async for chunk in await async_gpt.chat.completions.create(**CHAT, stream=True)])

    return [
        lambda: gpt.chat.completions.create(**CHAT).choices[0].message.content,
        lambda: text_of(gpt.chat.completions.create(**CHAT, stream=True)),
        lambda: loop.run_until_complete(async_stream()),
        lambda: gpt.responses.create(model="gpt-4o-mini", input="What is the answer?").output_text,
        lambda: claude.messages.create(**CLAUDE).content[0].text,
        claude_stream,
        lambda: loop.run_until_complete(async_claude.messages.create(**CLAUDE)).content[0].text,
        lambda: gemini.models.generate_content(**GEMINI).text,
        lambda: "".join(chunk.text or "" for chunk in gemini.models.generate_content_stream(**GEMINI)),
        lambda: chain.invoke("What is the answer?").content,
        lambda: "".join(chunk.content for chunk in chain.stream("What is the answer?")),
    ]


def is_refused(call):
    try:
        with otel_tokens.budget(calls=0):
            call()
    except otel_tokens.BudgetExceeded:
        return True
    return False


def main(neighbour, order, url, gemini_url, folder):
    import anthropic
    import openai
    from opentelemetry.instrumentation.utils import suppress_instrumentation

    offline.go_offline()
    exporter = InMemorySpanExporter()
    if neighbour.startswith("Logfire"):
        import logfire

        processors = [SimpleSpanProcessor(exporter)]
        logfire.configure(send_to_logfire=False, console=False, data_dir=folder, additional_span_processors=processors)
    else:
        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter))
    clients = [kind(base_url=f"{url}/v1", api_key="test") for kind in (openai.OpenAI, openai.AsyncOpenAI)]
    clients += [kind(base_url=url, api_key="test") for kind in (anthropic.Anthropic, anthropic.AsyncAnthropic)]
    undo = ExitStack()
    steps = [
        lambda: switch_on(neighbour, clients, undo),
        lambda: otel_tokens.instrument(save=Path(folder, "ours.jsonl")),
    ]
    for step in steps if order == "first" else reversed(steps):
        step()

    each_call = calls(url, gemini_url, *clients)
    with otel_tokens.run("app") as run, otel_tokens.budget(tokens=10**6) as budget:
        answers = [call() for call in each_call]
    refused = [is_refused(call) for call in each_call]
    spans = exporter.get_finished_spans()
    for span in spans:
        SpanSaver([Path(folder, "all.jsonl")]).save(span)
    with suppress_instrumentation():
        each_call[0]()
    seen = {"answers": answers, "refused": refused, "run": run.usage.total_tokens, "budget": budget.used.tokens}
    seen["suppressed"] = len(exporter.get_finished_spans()) == len(spans)
    undo.close()
    print(json.dumps(seen | {"refused_alone": [is_refused(call) for call in each_call], "left": offline.refused}))


if __name__ == "__main__":
    main(*sys.argv[1:])
