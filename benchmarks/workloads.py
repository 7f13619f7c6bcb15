"""Ways to call a model, through the real SDKs with HTTP answered from memory.

Each workload is an endless generator. One step makes a few calls and yields how many.
"""

import asyncio
import base64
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
    if script and script.body:
        return httpx.Response(200, headers={"content-type": "application/json"}, content=script.body)
    body, path = json.loads(request.content), request.url.path
    last = json.dumps((body.get("messages") or body.get("input") or [""])[-1])
    calls = [("read_file", {"path": text(1)})] if body.get("tools") and "call_" not in last else []
    script, tokens = script or Script(tool_calls=calls), len(request.content) // 5
    if previous := body.get("previous_response_id"):
        tokens = int(previous[-6:]) + 20 + len(last) // 5
    bill = Bill(rng.getrandbits(20) * 10**6 + tokens, tokens, 20, False)  # A reply's id ends in its input count.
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
    vectors = [{"index": n, "embedding": base64.b64encode(rng.randbytes(4 * 1536)).decode()} for n in range(100)]
    body = {"data": vectors, "model": "text-embedding-3-small", "usage": {"prompt_tokens": 20_000}}
    create, texts = openai_client(Script(body=json.dumps(body).encode())).embeddings.create, chunks()
    return repeating(lambda: create(model="text-embedding-3-small", input=texts))


def gemini_embeddings():
    body = {"embeddings": [{"values": [round(rng.gauss(0, 0.03), 9) for _ in range(768)]} for _ in range(100)]}
    client, texts = gemini_client(Script(body=json.dumps(body, indent=2).encode())), chunks()
    return repeating(lambda: client.models.embed_content(model="gemini-embedding-001", contents=texts))


def chunks():
    return [text(200) for _ in range(100)]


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


def chat_stream(**options):
    create = openai_client(Script(text=text(500))).chat.completions.create
    return streams(lambda: create(model="gpt-4o", messages=question(), stream=True, **options))


def chat_stream_without_usage():
    create = openai_client(Script(text=text(500), usage=False)).chat.completions.create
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


def agent(tool_count=20, rebuilt=False, turns=30):
    create = openai_client().chat.completions.create
    functions = (
        {"name": f"read_file{n or ''}", "description": text(20), "parameters": SCHEMA} for n in range(tool_count)
    )
    tools = [{"type": "function", "function": function} for function in functions]
    for _ in count():
        messages = question()
        for turn in range(turns):
            create(model="gpt-4o", messages=json.loads(json.dumps(messages)) if rebuilt else messages, tools=tools)
            function = {"name": "read_file", "arguments": json.dumps({"path": f"{turn}.py"})}
            messages += [
                {"role": "assistant", "tool_calls": [{"id": f"call_{turn}", "type": "function", "function": function}]},
                {"role": "tool", "tool_call_id": f"call_{turn}", "content": text(350)},
            ]
            yield 1


def anthropic_agent():
    """The cache marker moves to the newest message at each turn, as Anthropic advises."""
    create = anthropic_client().messages.create
    tools = [{"name": f"read_file{n or ''}", "description": text(20), "input_schema": SCHEMA} for n in range(20)]
    while True:
        block = {"type": "text", "text": text(12)}
        messages = [{"role": "user", "content": [block]}]
        for turn in range(30):
            block["cache_control"] = {"type": "ephemeral"}
            create(model="claude-sonnet-4-6", max_tokens=99, system="Mend code.", messages=messages, tools=tools)
            del block["cache_control"]
            use = {"type": "tool_use", "id": f"call_{turn}", "name": "read_file", "input": {"path": f"{turn}.py"}}
            block = {"type": "tool_result", "tool_use_id": use["id"], "content": text(350)}
            messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [block]}]
            yield 1


def held_agent():
    """The server holds the history, and each call sends only a tool's result."""
    create = openai_client(Script(tool_calls=[("read_file", {"path": "a.py"})])).responses.create
    tools = [
        {"type": "function", "name": f"read_file{n or ''}", "description": text(20), "parameters": SCHEMA}
        for n in range(20)
    ]
    while True:
        reply = create(model="gpt-5", input=text(12), tools=tools)
        yield 1
        for _ in range(29):
            result = {"type": "function_call_output", "call_id": reply.output[0].call_id, "output": text(350)}
            reply = create(model="gpt-5", input=[result], tools=tools, previous_response_id=reply.id)
            yield 1


def read_file(path: str) -> str:
    """Read a file."""
    return text(200)


def langgraph_agent(script=None):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    return create_agent(ChatOpenAI(model="gpt-4o", base_url=URL, api_key="none", http_client=http(script)), [read_file])


def langgraph():
    graph = langgraph_agent()
    while True:
        graph.invoke({"messages": question()})
        yield 2


def langgraph_stream():
    graph = langgraph_agent(Script(text=text(500)))
    return streams(lambda: graph.stream({"messages": question()}, stream_mode="messages"))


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
