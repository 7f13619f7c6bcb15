"""Small apps in processes of their own, since providers, signals and exits belong to a whole process."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

BIN = Path(sys.executable).parent
OTEL_TOKENS = (sys.executable, "-m", "otel_tokens")
AUTO = (str(BIN / "opentelemetry-instrument"),)
TIMEOUT = 120

_PRELUDE = """
import os, sys

def ask(model="gpt-4o", **options):
    import openai

    client = openai.OpenAI(base_url=os.environ["MODEL_URL"] + "/v1", api_key="test", max_retries=0)
    return client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hello"}], **options)

def own_provider(**options):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(**options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    assert trace.get_tracer_provider() is provider
    return lambda: sorted(span.name for span in exporter.get_finished_spans())
"""


class Apps:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server

    @contextmanager
    def start(self, source, before=(), env=None, python=sys.executable, pass_fds=()):
        (self.folder / "app.py").write_text(_PRELUDE + textwrap.dedent(source))
        with subprocess.Popen(
            [*map(str, before), str(python), "app.py"],
            cwd=self.folder,
            env=os.environ | {"MODEL_URL": self.server.url} | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            pass_fds=pass_fds,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, 9)

    def run(self, source, before=(), env=None, status=0, stdin="", **options):
        with self.start(source, before, env, **options) as process:
            out, err = process.communicate(stdin, TIMEOUT)
        assert process.returncode == status, err
        return subprocess.CompletedProcess(process.args, status, out, err)


def saved_spans(path):
    documents = map(json.loads, Path(path).read_text().splitlines())
    return [span for document in documents for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]]


def saved_names(path):
    return sorted(span["name"] for span in saved_spans(path))
