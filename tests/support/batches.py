"""Batches through each provider's SDK."""

import asyncio
import inspect
import io
import json
import uuid

from tests.support.gemini import gemini_client, reply
from tests.support.model_server import ModelServer, Script, _Handler

MESSAGES = [{"role": "user", "content": "Summarise the report."}]
CONTENTS = [{"role": "user", "parts": [{"text": "Summarise the report."}]}]


class _UploadHandler(_Handler):
    def end_headers(self):
        self.send_header("x-goog-upload-url", f"{self.server.url}/upload/1")
        self.send_header("x-goog-upload-status", "final")
        for header in self.server.headers.items():
            self.send_header(*header)
        super().end_headers()

    def do_POST(self):
        self.rfile, connection = io.BytesIO(self.rfile.read(int(self.headers.get("content-length", 0)))), self.rfile
        self.server.sent.append(self.rfile.getvalue())
        if self.path == "/upload/1":
            self.rfile = io.BytesIO()  # JSON Lines are not JSON.
        try:
            super().do_POST()
        finally:
            self.rfile = connection


class BatchServer(ModelServer):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass, self.sent, self.headers = _UploadHandler, [], {}


def jsonl(lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


class Provider:
    """Prices are those of a batch, in dollars per million tokens. Each result has 10 tokens in and 100 out."""

    def __init__(self, server, is_async=False, name=None):
        self.server, self.is_async, name = server, is_async, name or uuid.uuid4().hex
        self.id, self.out = f"batch_{name}", f"file-{name}"
        server.respond = lambda body: Script(body={"id": self.id, "name": f"batches/{self.id}"})

    def call(self, method):
        async def app():
            result = method(self.client())
            return await result if inspect.isawaitable(result) else result

        return asyncio.run(app()) if self.is_async else method(self.client())

    def submit(self, count, cap):
        return self.create(self.upload(self.requests(count, cap)))

    def upload(self, requests):
        return requests

    def read(self, count):
        self.retrieve(count)
        self.download(count)

    def batches_sent(self):
        return sum(bool("batch" in each.path and each.body) for each in self.server.received)


class OpenAI(Provider):
    input, output = 1.25, 5

    def client(self):
        return self.server.async_openai() if self.is_async else self.server.openai()

    def requests(self, count, cap, **more):
        body = {"model": "gpt-4o", "messages": MESSAGES} | ({"max_tokens": cap} if cap else {}) | more
        return [{"custom_id": f"r{n}", "url": "/v1/chat/completions", "body": body} for n in range(count)]

    def upload(self, requests, name="file-in"):
        self.server.script(body={"id": name})
        file = ("in.jsonl", jsonl(requests)) if isinstance(requests, list) else requests
        return self.call(lambda c: c.files.create(file=file, purpose="batch")).id

    def create(self, file):
        options = {"completion_window": "24h", "endpoint": "/v1/chat/completions"}
        return self.call(lambda c: c.batches.create(input_file_id=file, **options))

    def lines(self, count):
        body = {
            "object": "chat.completion",
            "model": "gpt-4o",
            "usage": {"prompt_tokens": 10, "completion_tokens": 100},
        }
        return jsonl({"custom_id": f"r{n}", "response": {"body": body}} for n in range(count))

    def status(self, count):
        return {
            "id": self.id,
            "status": "completed",
            "output_file_id": self.out,
            "request_counts": {"completed": count},
        }

    def retrieve(self, count):
        self.server.script(body=self.status(count))
        self.call(lambda c: c.batches.retrieve(self.id))

    def download(self, count):
        self.server.script(body=self.lines(count))
        self.call(lambda c: c.files.content(self.out))


class Anthropic(Provider):
    input, output = 1.5, 7.5

    def client(self):
        return self.server.async_anthropic() if self.is_async else self.server.anthropic()

    def requests(self, count, cap):
        params = {"model": "claude-sonnet-4-6", "messages": MESSAGES, "max_tokens": cap}
        return ({"custom_id": f"r{n}", "params": params} for n in range(count))

    def create(self, requests):
        return self.call(lambda c: c.messages.batches.create(requests=requests))

    def read(self, count):
        message = {"model": "claude-sonnet-4-6", "usage": {"input_tokens": 10, "output_tokens": 100}}
        self.server.script(
            body={"id": self.id, "results_url": f"{self.server.url}/v1/messages/batches/{self.id}/results"}
        )
        self.server.script(body=jsonl({"custom_id": f"r{n}", "result": {"message": message}} for n in range(count)))
        list(self.server.anthropic().messages.batches.results(self.id))


class Gemini(Provider):
    input, output = 0.15, 1.25

    def client(self):
        self.kept = gemini_client(self.server.url)  # It closes when it is dropped.
        return self.kept.aio if self.is_async else self.kept

    def requests(self, count, cap):
        return [{"contents": CONTENTS, "config": {"max_output_tokens": cap}}] * count

    def create(self, source):
        return self.call(lambda c: c.batches.create(model="gemini-2.5-flash", src=source))

    def lines(self, count):
        return [{"response": reply([], {"promptTokenCount": 10, "candidatesTokenCount": 100})}] * count

    def read(self, count):
        output = {"inlinedResponses": {"inlinedResponses": self.lines(count)}}
        self.server.script(body={"name": f"batches/{self.id}", "metadata": {"output": output}})
        self.call(lambda c: c.batches.get(name=f"batches/{self.id}"))


class GeminiFile(Gemini):
    read = Provider.read

    def requests(self, count, cap):
        request = {"contents": CONTENTS, "generation_config": {"max_output_tokens": cap}}
        return [{"key": f"r{n}", "request": request} for n in range(count)]

    def upload(self, requests):
        self.server.script(body={})
        self.server.script(body={"file": {"name": "files/in"}})
        file = io.BytesIO(jsonl(requests)) if isinstance(requests, list) else requests
        return self.call(lambda c: c.files.upload(file=file, config={"mime_type": "jsonl"})).name

    def retrieve(self, count):
        self.server.script(
            body={"name": f"batches/{self.id}", "metadata": {"output": {"responsesFile": f"files/{self.out}"}}}
        )
        self.call(lambda c: c.batches.get(name=f"batches/{self.id}"))

    def download(self, count):
        self.server.script(body=jsonl(self.lines(count)))
        self.call(lambda c: c.files.download(file=f"files/{self.out}"))


PROVIDERS = [OpenAI, Anthropic, Gemini, GeminiFile]
