"""Hand-written agent loops over the real openai client, against a model whose tokenizer is known: one token a word."""

import json
import random
from itertools import count, repeat

import httpx2
import openai

from tests.support import payloads
from tests.support.model_server import Bill, Script

FRAMING, PRIMER = 4, 3
VOCABULARY = "the order was sent to a customer and its invoice shows paid total region error retry north table".split()


def words(number, seed):
    chosen = random.Random(seed).choices(VOCABULARY, k=number)
    return "\n".join(" ".join(chosen[at : at + 12]) for at in range(0, number, 12))


def definition(name, size=40):
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "description": words(size, name), "parameters": parameters}}


def tokens_of(body):
    """The prompt as a list of tokens, in the order that a cache sees them."""
    tokens = []
    for tool in body.get("tools") or ():
        tokens += [tool["function"]["name"]] * 15 + tool["function"]["description"].split()
    for message in body["messages"]:
        tokens += [message["role"]] * FRAMING + (message.get("content") or "").split()
        for call in message.get("tool_calls") or ():
            tokens += [call["id"]] * 4 + call["function"]["arguments"].split()
    return tokens + ["reply"] * PRIMER


class Model:
    def __init__(self, caches=False, same_ids=False):
        self.bills, self.next, self.cache_limit = [], Script(), None
        self._caches, self._previous, self._ids = caches, [], repeat(1) if same_ids else count(1)
        transport = httpx2.MockTransport(self._answer)
        self.client = openai.OpenAI(
            base_url="http://127.0.0.1/v1", api_key="test", http_client=httpx2.Client(transport=transport)
        )

    def _answer(self, request):
        body = json.loads(request.content)
        tokens, script, self.next = tokens_of(body), self.next, Script()
        if self._caches:
            shared = next((n for n, (a, b) in enumerate(zip(tokens, self._previous, strict=False)) if a != b), None)
            shared = min(len(tokens), len(self._previous)) if shared is None else shared
            script.cache_read = min(shared, self.cache_limit or shared) // 128 * 128 if shared >= 1024 else 0
            self._previous = tokens
        self.bills.append(len(tokens) if script.input is None else script.input)
        bill = Bill(next(self._ids), self.bills[-1], 10, False)
        return httpx2.Response(200, json=payloads.build("/chat/completions", body, script, bill))


class Agent:
    """Each method is one turn: it sends the history, then adds the reply and what follows it."""

    def __init__(self, model, task="Find the fault and mend it.", system="You are careful.", tools=()):
        self.model, self.tools = model, [definition(name) for name in tools]
        self.messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]

    def send(self, **script):
        self.model.next = Script(**script)
        tools = {"tools": self.tools} if self.tools else {}
        reply = self.model.client.chat.completions.create(model="gpt-4o", messages=self.messages, **tools)
        return reply.choices[0].message.model_dump(exclude_none=True)

    def use(self, tool, result, **arguments):
        message = self.send(tool_calls=[(tool, arguments)])
        self.messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result}]
        return self.messages[-1]

    def chat(self, text="ok", answer="Shall I go on?"):
        self.messages += [self.send(text=answer), {"role": "user", "content": text}]

    def idle(self, turns):
        for _ in range(turns):
            self.use("think", "noted", step=len(self.model.bills))
