"""Agents to record, and the files that their spans end up in."""

import base64
import json

from click.testing import CliRunner
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import otel_tokens
from otel_tokens.cli import main

RULES = "You are a careful engineer. Read the code before you change it, and run the tests after. " * 12
TOOLS = ("read_file", "run_command", "mcp__github__get_issue", "mcp__github__merge", "mcp__jira__search")


def tool(name):
    parameters = {"type": "object", "properties": {"target": {"type": "string", "description": "What to act on."}}}
    description = f"The {name} tool does what its name says, and returns the outcome as text. " * 4
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def source_code(name, lines):
    return "".join(f"def {name}_{n}(value):\n    return value * {n}\n" for n in range(lines))


def work(server, steps, model="gpt-4o", tools=TOOLS, rules=RULES, task="Fix the failing test."):
    """An agent loop. Each step is a tool's name, its target and its result, which may be a function."""
    client = server.openai()
    messages = [{"role": "system", "content": rules}, {"role": "user", "content": task}]
    options = {"model": model} | ({"tools": [tool(name) for name in tools]} if tools else {})
    for name, target, result in steps:
        server.script(tool_calls=[(name, {"target": target})], output=40)
        message = client.chat.completions.create(messages=messages, **options).choices[0].message
        content = result() if callable(result) else result
        messages.append(message.model_dump(exclude_none=True))
        messages.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": content})
    server.script(output=120, reasoning=50)
    client.chat.completions.create(messages=messages, **options)


def coding_agent(server, **labels):
    """Rereads a file, drags a log along, and hands one question to a sub-agent."""

    def research():
        with otel_tokens.run("researcher"):
            work(server, [("search", "docs", source_code("docs", 40))], "gpt-4o-mini", ["search"], "Look it up.")
        return "It is a rounding error."

    steps = [
        ("mcp__github__get_issue", "17", "The total is off by one cent. " * 30),
        ("read_file", "billing.py", source_code("bill", 120)),
        ("run_command", "pytest", "".join(f"tests/test_{n}.py PASSED\n" for n in range(500))),
        ("run_command", "ask", research),
        ("read_file", "billing.py", source_code("bill", 120)),
        *(("run_command", f"edit {n}", f"Edited line {n}.") for n in range(4)),
    ]
    with otel_tokens.run("coder", labels=labels) as run:
        work(server, steps)
    return run


def ask(server, model="gpt-4o", **script):
    server.script(**script)
    server.openai().chat.completions.create(model=model, messages=[{"role": "user", "content": "Hello"}])


def otlp(spans):
    """One line of OTLP JSON, by OpenTelemetry's own encoder."""
    batch = MessageToDict(encode_spans(spans), use_integers_for_enums=True)
    for resource in batch["resourceSpans"]:
        for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
            for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[key] = base64.b64decode(span[key]).hex()
    return json.dumps(batch, ensure_ascii=False) + "\n"


def save(path, spans, per_line=3):
    path.write_text("".join(otlp(spans[n : n + per_line]) for n in range(0, len(spans), per_line)), encoding="utf-8")
    return str(path)


def cli(*arguments, **options):
    runner = CliRunner()
    runner.mix_stderr = False  # click 8.1 mixes the two streams otherwise.
    return runner.invoke(main, [str(each) for each in arguments], catch_exceptions=False, **options)


def as_json(*arguments, **options):
    result = cli(*arguments, "--json", **options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def flat(text):
    """Text without its line breaks and padding."""
    return " ".join(text.split())


def section(text, title):
    """The lines under a heading, each without its padding."""
    block = next(block for block in text.split("\n\n") if block.startswith(title))
    return [flat(line) for line in block.splitlines()[1:]]
