"""What `benchmarks.fuzz`, and reading the parsers beside it, found."""

import base64
import json
import os
import subprocess
import sys

import httpx
import pytest
import requests
from langchain_core.tools import StructuredTool

import otel_tokens
from otel_tokens.estimation.media_headers import Encoded, pdf_pages
from otel_tokens.formats import langchain_messages
from otel_tokens.pricing import Prices
from otel_tokens.report.sources.load import load
from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.telemetry import names
from tests.export.receiver import Receiver, attributes

QUESTION = {"role": "user", "content": "Why?"}


def tool_exchange(call_id, arguments, result):
    call = {"id": call_id, "type": "function", "function": {"name": "read_file", "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": result}]


@pytest.mark.parametrize(("odd", "shown"), [("\udcff", "?"), ("\0", "\0")], ids=["surrogate", "NUL"])
def test_odd_characters_in_names_lose_no_span(server, tmp_path, monkeypatch, caplog, odd, shown):
    server.script(tool_calls=[(f"find{odd}", {})])
    with Receiver("http/protobuf") as receiver:
        for name, value in receiver.variables.items():
            monkeypatch.setenv(name, value)
        otel_tokens.instrument(save=tmp_path / "spans")
        with otel_tokens.run(f"fix {odd}", labels={f"file{odd}": odd}, conversation_id=odd):
            server.openai().chat.completions.create(model="gpt-4o", messages=[QUESTION])
        otel_tokens.uninstrument()
    assert receiver.names == ["chat gpt-4o", f"invoke_agent fix {shown}"]
    assert attributes(receiver.spans[-1])[f"otel_tokens.run.label.file{shown}"] == shown
    (turn,) = load([tmp_path / "spans"]).turns
    assert (turn.usage.input_tokens, turn.called) == (server.bills[0].input, [f"find{shown}"])
    assert not caplog.records


def test_a_surrogate_in_the_name_of_a_tool_model_or_budget_loses_no_attribute(server, tmp_path, monkeypatch, caplog):
    url, body = f"{server.openai().base_url}chat/completions", json.dumps({"model": "m\ud800", "messages": [QUESTION]})
    with Receiver("http/protobuf") as receiver:
        for name, value in receiver.variables.items():
            monkeypatch.setenv(name, value)
        otel_tokens.instrument(save=tmp_path / "spans")
        otel_tokens.tool(name="find\ud800")(lambda: None)()
        with otel_tokens.budget(calls=1, name="files\ud800", key="a\udcff"):
            httpx.post(url, content=body, headers={"content-type": "application/json"})
        otel_tokens.uninstrument()
    sent = {key: value for span in receiver.spans for key, value in attributes(span).items()}
    assert [sent[f"gen_ai.{key}"] for key in ("tool.name", "request.model", "response.model")] == ["find?", "m?", "m?"]
    assert (sent["otel_tokens.budget.name"], sent["otel_tokens.budget.key"]) == ("files?", "a?")
    assert receiver.events == ["otel_tokens.budget.warning"]
    assert "execute_tool find?" in (tmp_path / "spans").read_text()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_surrogate_in_an_option_a_section_or_captured_content_loses_no_attribute(
    server, monkeypatch, caplog, protocol
):
    with Receiver(protocol) as receiver:
        for name, value in receiver.variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_AND_EVENT")
        otel_tokens.instrument()
        text = otel_tokens.section("notes\ud800", "The notes, as a file gave them to us. " * 5) + "\udcff"
        body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "stop_sequences": ["end\ud800"]}
        body["messages"] = [{"role": "user", "content": text}]
        with otel_tokens.run("fixer"):
            requests.post(f"{server.url}/v1/messages", json=body, headers={"anthropic-version": "2023-06-01"})
            otel_tokens.tool(name="list")(lambda: "file\udcff")()
        otel_tokens.uninstrument()
    sent = {pair.key: pair.value for span in receiver.spans for pair in span.attributes}
    assert [each.string_value for each in sent["gen_ai.request.stop_sequences"].array_value.values] == ["end?"]
    assert sent[names.SECTION + "notes?"].int_value > 0
    assert sent["gen_ai.tool.call.result"].string_value == "file?"
    assert "us. ?" in str(receiver.requests["logs"])
    assert not caplog.records


def test_a_surrogate_in_the_id_of_a_langchain_tool_call_loses_no_attribute(monkeypatch, caplog):
    find = StructuredTool.from_function(lambda: "found", name="find", description="Finds.")
    with Receiver("http/protobuf") as receiver:
        for name, value in receiver.variables.items():
            monkeypatch.setenv(name, value)
        otel_tokens.instrument()
        find.invoke({"type": "tool_call", "name": "find", "args": {}, "id": "call\ud800"})
        otel_tokens.uninstrument()
    assert [attributes(span)["gen_ai.tool.call.id"] for span in receiver.spans] == ["call?"]
    assert not caplog.records


def test_a_duration_from_before_uninstrument_is_not_exported_after_it(tmp_path, monkeypatch):
    otel_tokens.instrument(save=tmp_path / "spans")
    otel_tokens.tool(name="earlier")(lambda: None)()
    otel_tokens.uninstrument()
    with Receiver("http/protobuf") as receiver:
        for name, value in receiver.variables.items():
            monkeypatch.setenv(name, value)
        otel_tokens.instrument()
        otel_tokens.tool(name="later")(lambda: None)()
        otel_tokens.uninstrument()
    assert receiver.total("gen_ai.execute_tool.duration") == 1


@pytest.mark.parametrize("model", ["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-flash"])
def test_deeply_nested_arguments_are_sized_as_text(server, captured, model):
    messages = [QUESTION, *tool_exchange("a", "[" * 15_000, "No.")]
    server.openai().chat.completions.create(model=model, messages=messages)
    assert captured.categories["tool_calls"] > 1000


def test_long_runs_of_digits_are_compared_without_backtracking():
    """With backtracking this takes half an hour, in a regular expression that only ending the process interrupts."""
    source = "from otel_tokens.conversations.lines import _long_lines as f; print(len(f('7' * 10**6 + ' ' * 10**6)))"
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert result.stdout == "1\n"


def test_a_pdf_full_of_counts_outside_its_page_tree():
    document = b"%PDF <<" + b"/Count 99 " * 9000 + b">> <</Count 7 /Kids [] /Type /Pages>>"
    assert pdf_pages(Encoded(base64.b64encode(document).decode())) == 7


def test_a_langchain_chunk_without_metadata():
    body = {}
    langchain_messages.fold(body, {"content": "Yes."})
    assert langchain_messages.read_reply(body).output == [{"role": "assistant", "content": "Yes."}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[mine]\ninput = 1e300\noutput = 1", "key 'input' must be at most"),
        (f"[{'.'.join('a' * 5000)}]\ninput = 1\noutput = 1", "nested too deeply"),
    ],
    ids=["huge price", "deep table"],
)
def test_an_absurd_price_file_is_refused(tmp_path, text, message):
    (tmp_path / "prices.toml").write_text(text)
    with pytest.raises(ConfigurationError, match=message):
        Prices(tmp_path / "prices.toml")


@pytest.mark.parametrize(
    ("source", "message"), [(f"~no-such-user{os.sep}prices.toml", "No such file"), (5, "expected a mapping")]
)
def test_prices_that_are_no_file_are_refused(source, message):
    with pytest.raises(ConfigurationError, match=message):
        otel_tokens.instrument(prices=source)


def test_the_prompt_of_audio_billed_by_the_second_is_not_read_back_as_tokens(server, captured):
    server.script(body={"text": "Hello.", "usage": {"type": "duration", "seconds": 2}})
    with otel_tokens.run("listener") as run:
        server.openai().audio.transcriptions.create(model="whisper-1", file=("a.wav", b"RIFF"), prompt="A greeting.")
    assert run.calls == 1 and captured.usage.total_tokens == run.usage.total_tokens == 0


def test_an_image_that_a_sub_agent_inherits_is_known_by_its_source(server, captured):
    """Known by its empty text, it was taken for a near copy of a text that is all digits."""
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]}
    history = [QUESTION, picture, {"role": "assistant", "content": "A cat."}, QUESTION]
    create = server.openai().chat.completions.create
    with otel_tokens.run("lead"):
        create(model="gpt-4o", messages=history)
        with otel_tokens.run("helper") as helper:
            create(model="gpt-4o", messages=[*history, *tool_exchange("a", "{}", "12345 " * 100), picture])
    first, again = (block for block in helper.turns[0].delta.added if block.category == "media")
    assert first.content == again.content
