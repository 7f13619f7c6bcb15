"""Ways to call a model, through the real SDKs with HTTP answered from memory.

Each workload is an endless generator. One step makes a few calls and yields how many.
"""

import asyncio
import json
import random
from functools import partial
from itertools import count

import httpx2

from tests.support import gemini, payloads
from tests.support.model_server import Bill, Script

URL = "http://127.0.0.1/v1"
WORDS = "def return self import value error line test file path result None config request user 404 2027".split()
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "description": "Where the file is."}}}
rng = random.Random(0)


def text(words):
    return " ".join(rng.choices(WORDS, k=words))


def answer(request, script=None, httpx=httpx2):
    """Calls a tool if there is one and it has not just answered. The bill follows the size of the request."""
    body, path = json.loads(request.content), request.url.path
    last = json.dumps((body.get("messages") or body.get("input") or [""])[-1])
    calls = [("read_file", {"path": text(1)})] if body.get("tools") and "call_" not in last else []
    script, bill = script or Script(tool_calls=calls), Bill(rng.getrandbits(40), len(request.content) // 5, 20, False)
    reply = gemini._generated(path, script, bill) if "models/" in path else payloads.build(path, body, script, bill)
    if isinstance(reply, dict):
        return httpx.Response(200, json=reply)
    frames = payloads.frames(reply)[: -1 if "models/" in path else None]
    return httpx.Response(200, headers={"content-type": "text/event-stream"}, content=iter(frames))


def http(script=None, kind=httpx2.Client):
    return kind(transport=httpx2.MockTransport(partial(answer, script=script)))


def openai_client(script=None):
    import openai

    return openai.OpenAI(base_url=URL, api_key="none", http_client=http(script))


def anthropic_client(script=None):
    import anthropic

    return anthropic.Anthropic(base_url=URL, api_key="none", http_client=http(script), open_telemetry=False)


def gemini_client(script=None):
    import httpx
    from google import genai

    transport = httpx.MockTransport(partial(answer, script=script, httpx=httpx))
    return genai.Client(
        api_key="none", http_options={"base_url": URL, "httpx_client": httpx.Client(transport=transport)}
    )


def question():
    return [{"role": "system", "content": "Answer briefly."}, {"role": "user", "content": text(12)}]


def repeating(call):
    while True:
        for _ in range(5):
            call()
        yield 5


def chat():
    create = openai_client().chat.completions.create
    return repeating(lambda: create(model="gpt-4o", messages=question()))


def chat_async():
    import openai

    client, loop = (
        openai.AsyncOpenAI(base_url=URL, api_key="none", http_client=http(kind=httpx2.AsyncClient)),
        asyncio.Runner(),
    )
    return repeating(lambda: loop.run(client.chat.completions.create(model="gpt-4o", messages=question())))


def responses():
    create = openai_client().responses.create
    return repeating(lambda: create(model="gpt-5", input=question()))


def embeddings():
    create = openai_client().embeddings.create
    return repeating(lambda: create(model="text-embedding-3-small", input=[text(200) for _ in range(20)]))


def anthropic():
    create = anthropic_client().messages.create
    return repeating(lambda: create(model="claude-sonnet-4-6", max_tokens=99, messages=question()[1:]))


def gemini_call():
    client = gemini_client()
    return repeating(lambda: client.models.generate_content(model="gemini-2.5-flash", contents=text(12)))


def streams(open_stream):
    while True:
        for _ in open_stream():
            pass
        yield 1


def chat_stream():
    create = openai_client(Script(text=text(500))).chat.completions.create
    return streams(lambda: create(model="gpt-4o", messages=question(), stream=True))


def responses_stream():
    create = openai_client(Script(text=text(500))).responses.create
    return streams(lambda: create(model="gpt-5", input=question(), stream=True))


def anthropic_stream():
    create = anthropic_client(Script(text=text(500))).messages.create
    return streams(lambda: create(model="claude-sonnet-4-6", max_tokens=999, messages=question()[1:], stream=True))


def gemini_stream():
    client = gemini_client(Script(text=text(50)))
    return streams(lambda: client.models.generate_content_stream(model="gemini-2.5-flash", contents=text(12)))


def agent(tool_count=20, rebuilt=False):
    create = openai_client().chat.completions.create
    functions = (
        {"name": f"read_file{n or ''}", "description": text(20), "parameters": SCHEMA} for n in range(tool_count)
    )
    tools = [{"type": "function", "function": function} for function in functions]
    for _ in count():
        messages = question()
        for turn in range(30):
            create(model="gpt-4o", messages=json.loads(json.dumps(messages)) if rebuilt else messages, tools=tools)
            function = {"name": "read_file", "arguments": json.dumps({"path": f"{turn}.py"})}
            messages += [
                {"role": "assistant", "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": f"call_{turn}", "content": text(350)},
            ]
            yield 1


def read_file(path: str) -> str:
    """Read a file."""
    return text(200)


def langgraph():
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    graph = create_agent(ChatOpenAI(model="gpt-4o", base_url=URL, api_key="none", http_client=http()), [read_file])
    while True:
        graph.invoke({"messages": question()})
        yield 2


def agents_sdk():
    import agents
    import openai

    agents.set_trace_processors([])  # The default one uploads.
    client = openai.AsyncOpenAI(base_url=URL, api_key="none", http_client=http(kind=httpx2.AsyncClient))
    model = agents.OpenAIResponsesModel("gpt-4o", client)
    reader, loop = agents.Agent("reader", model=model, tools=[agents.function_tool(read_file)]), asyncio.Runner()
    while True:
        loop.run(agents.Runner.run(reader, text(12)))
        yield 2
