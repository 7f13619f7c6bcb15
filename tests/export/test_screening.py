"""What other libraries write to the spans that our exporter sends."""

import pytest

from tests.export.apps import Apps
from tests.export.receiver import Receiver, attributes

SECRET = "the-secret-prompt"
LIBRARY = f"""
from opentelemetry import trace

tracer = trace.get_tracer("vendor.agents")
WRITTEN = {{"gen_ai.agent.name": "helper", "vendor.prompt": "{SECRET}", "gen_ai.usage.input_tokens": 7}}

@tracer.start_as_current_span("decorated", attributes=WRITTEN)
def decorated():
    raise ValueError("{SECRET}")

def work(ask):
    trace.get_current_span().set_attribute("vendor.input", "{SECRET}")
    link = trace.Link(trace.get_current_span().get_span_context(), WRITTEN)
    with tracer.start_as_current_span("step", attributes=WRITTEN, links=[link]) as span:
        ask()
        span.add_event("message", WRITTEN)
        span.set_attributes({{"error.type": "failed on {SECRET}", "gen_ai.tool.name": "search"}})
        span.set_status(trace.Status(trace.StatusCode.ERROR, "{SECRET}"))
    with tracer.start_span("plain"):
        raise ValueError("{SECRET}")
"""
APP = """
    import contextlib, otel_tokens, vendor
    from opentelemetry import trace
    otel_tokens.instrument()

    with otel_tokens.run("job"):
        with contextlib.suppress(ValueError):
            vendor.work(ask)
        with trace.get_tracer("shop").start_as_current_span("request", attributes={"order": 5}) as span:
            span.add_event("paid")
            with contextlib.suppress(ValueError):
                vendor.work(ask)
            with contextlib.suppress(ValueError):
                vendor.decorated()
"""


def exported(tmp_path, server, place="site-packages", **variables):
    (home := tmp_path / "app").mkdir()
    folder = {"site-packages": home / "site-packages", "target": home, "checkout": tmp_path / "checkout"}[place]
    folder.mkdir(exist_ok=True)
    (folder / "vendor.py").write_text(LIBRARY)
    if place == "target":
        (folder / "vendor-1.dist-info").mkdir()
        (folder / "vendor-1.dist-info/RECORD").write_text("vendor.py,,\n")
    with Receiver("http/protobuf") as receiver:
        done = Apps(home, server).run(APP, env=receiver.variables | variables | {"PYTHONPATH": str(folder)})
    assert done.stderr == ""
    return receiver


def input_tokens(receiver):
    return sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in receiver.spans)


@pytest.mark.parametrize("place", ["site-packages", "target", "checkout"])
def test_a_library_gives_structure_alone_and_the_app_everything(tmp_path, server, place):
    receiver = exported(tmp_path, server, place)
    spans = {span.name: span for span in receiver.spans}
    assert SECRET not in str(receiver.requests)
    assert input_tokens(receiver) == sum(bill.input for bill in server.bills)
    assert attributes(spans["step"]) == {"gen_ai.agent.name": "helper", "gen_ai.tool.name": "search"}
    assert spans["chat gpt-4o"].parent_span_id == spans["step"].span_id
    assert [spans[name].status.code for name in ("step", "plain", "decorated")] == [2, 2, 2]
    assert (attributes(spans["request"]), spans["request"].events[0].name) == ({"order": 5}, "paid")


def test_content_capture_lets_its_content_through_and_not_its_usage(tmp_path, server):
    receiver = exported(tmp_path, server, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY")
    assert SECRET in str(receiver.requests)
    assert input_tokens(receiver) == sum(bill.input for bill in server.bills)


def test_an_installed_app_can_be_named(tmp_path, server):
    receiver = exported(tmp_path, server, OTEL_TOKENS_APP_PACKAGES="vendor")
    assert {attributes(span)["vendor.prompt"] for span in receiver.spans if span.name == "step"} == {SECRET}
