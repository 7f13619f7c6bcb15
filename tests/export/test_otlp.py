"""Export from the standard variables, to real receivers."""

import signal
import sys
import threading
import time

import pytest

from otel_tokens.runtime.errors import ConfigurationError
from otel_tokens.telemetry.export.destinations import destinations
from tests.export.apps import AUTO, TIMEOUT, Apps, saved_names
from tests.export.receiver import PROTOCOLS, Receiver, attributes, dead_endpoint

CHAT, AGENT = "chat gpt-4o", "invoke_agent job"


@pytest.fixture
def apps(tmp_path, server):
    return Apps(tmp_path, server)


@pytest.fixture(params=PROTOCOLS)
def receiver(request):
    with Receiver(request.param) as running:
        yield running


@pytest.fixture
def http():
    with Receiver("http/protobuf") as running:
        yield running


def test_opentelemetry_instrument_exports_every_signal_with_the_apps_own_spans(apps, server, receiver):
    source = """
        from opentelemetry import trace
        with trace.get_tracer("app").start_as_current_span("request"):
            ask()
    """
    variables = {"OTEL_SERVICE_NAME": "shop", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "EVENT_ONLY"}
    assert apps.run(source, AUTO, receiver.variables | variables).stderr == ""
    chat, request = sorted(receiver.spans, key=lambda span: span.name)
    assert (chat.name, request.name, chat.parent_span_id) == (CHAT, "request", request.span_id)
    assert attributes(chat)["gen_ai.usage.input_tokens"] == server.bills[0].input
    assert attributes(receiver.requests["traces"][0].resource_spans[0].resource)["service.name"] == "shop"
    assert receiver.total("otel_tokens.calls") == receiver.total("gen_ai.client.operation.duration") == 1
    assert receiver.events == ["gen_ai.client.inference.operation.details"]


def test_anthropics_tool_runner_shares_our_trace(apps, server, http):
    server.script(tool_calls=[("look", {})])
    source = """
        import anthropic, otel_tokens
        otel_tokens.instrument()

        @anthropic.beta_tool
        def look() -> str:
            "Look around."
            return "a door"

        client = anthropic.Anthropic(base_url=os.environ["MODEL_URL"], api_key="test")
        messages = [{"role": "user", "content": "Hello"}]
        client.beta.messages.tool_runner(model="m", max_tokens=99, tools=[look], messages=messages).until_done()
    """
    apps.run(source, env=http.variables)
    assert len({span.trace_id for span in http.spans}) == 1
    operations = sorted(attributes(span)["gen_ai.operation.name"] for span in http.spans)
    assert operations == ["chat", "chat", "execute_tool", "invoke_agent"]


def test_an_app_that_sets_its_providers_late_keeps_them_and_gets_our_telemetry(apps, http):
    source = """
        from opentelemetry import metrics, trace
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader

        early = trace.get_tracer("app")
        with early.start_as_current_span("before"):
            ask("early")
        names = own_provider()
        metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
        with early.start_as_current_span("after"):
            ask()
        assert names() == ["after", "chat gpt-4o"], names()
        seen = {metric.name for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics}
        assert {"otel_tokens.calls", "gen_ai.client.token.usage"} <= seen, seen
    """
    assert apps.run(source, AUTO, http.variables).stderr == ""
    assert http.names == ["before", "chat early"]
    assert not http.requests["metrics"]


def test_an_app_with_its_own_tracing_gets_no_exporter_and_no_signal_handler(apps, http):
    source = """
        import otel_tokens, signal, threading
        names = own_provider()
        otel_tokens.instrument()
        with otel_tokens.run("job"):
            pass
        assert names() == ["invoke_agent job"] and threading.active_count() == 1
        assert signal.getsignal(signal.SIGTERM) is signal.getsignal(signal.SIGHUP) is signal.SIG_DFL
    """
    apps.run(source, env=http.variables)
    assert not any(http.requests.values())


@pytest.mark.parametrize(("protocol", "hangs"), [("grpc", False), ("http/protobuf", False), ("grpc", True)])
def test_a_dead_collector_costs_one_line(apps, protocol, hangs):
    source = """
        import otel_tokens
        otel_tokens.instrument()
        for _ in range(200):
            with otel_tokens.run("job"):
                pass
    """
    with dead_endpoint(hangs) as url:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
        (line,) = apps.run(source, env=variables).stderr.splitlines()
    where = f"{url.removeprefix('http://')} over {protocol}"
    assert line.startswith(
        tuple(f"otel-tokens: {kind} could not be sent to {where}: " for kind in ("traces", "metrics"))
    )


def test_a_full_queue_costs_one_line(apps):
    source = """
        import otel_tokens
        otel_tokens.instrument()
        for _ in range(200):
            with otel_tokens.run("job"):
                pass
    """
    small = {"OTEL_BSP_MAX_QUEUE_SIZE": "10", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "5"}
    with dead_endpoint(hangs=True) as url:
        (line,) = apps.run(source, env={"OTEL_EXPORTER_OTLP_ENDPOINT": url} | small).stderr.splitlines()
    assert line.startswith("otel-tokens: traces could not be sent")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_backend_for_traces_alone_is_asked_for_the_rest_once(apps, protocol):
    source = """
        import otel_tokens
        otel_tokens.instrument(capture_content="EVENT_ONLY")
        for _ in range(3):
            ask()
            otel_tokens.flush()
    """
    with Receiver(protocol, accepts=["traces"]) as jaeger:
        assert apps.run(source, env=jaeger.variables).stderr == ""
    assert jaeger.names == [CHAT] * 3
    assert sorted(jaeger.refused) == ["logs", "metrics"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("raise RuntimeError", 1),
        ("os._exit(3)", 3),
        ("os.kill(os.getpid(), 2); time.sleep(60)", -signal.SIGINT),
        ("os.kill(os.getpid(), 15); time.sleep(60)", -signal.SIGTERM),
        ("os.kill(os.getpid(), 1); time.sleep(60)", -signal.SIGHUP),
    ],
)
def test_spans_survive_every_way_out(apps, http, ending, status):
    source = f"""
        import otel_tokens, time
        otel_tokens.instrument(save="run.jsonl")
        with otel_tokens.run("job"):
            with otel_tokens.run("step"):
                pass
            {ending}
    """
    apps.run(source, env=http.variables, status=status)
    assert http.names == saved_names(apps.folder / "run.jsonl") == [AGENT, "invoke_agent step"]


def test_sigterm_ends_an_open_stream_with_its_usage(apps, server, http):
    server.script(stall_after=3)
    source = """
        stream = ask(stream=True)
        print(next(stream).id, flush=True)
        list(stream)
    """
    with apps.start(source, AUTO, http.variables) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(TIMEOUT) == -signal.SIGTERM
    (chat,) = http.spans
    assert attributes(chat)["otel_tokens.usage.source"] == "estimated"


def test_a_signal_waits_for_a_span_that_is_slow_to_end(apps, server, http):
    server.script(stall_after=3)
    source = """
        import otel_tokens, signal, time
        otel_tokens.instrument(budget_calls=1, budget_on_event=lambda event: time.sleep(0.5))
        next(stream := ask(stream=True))
        signal.raise_signal(signal.SIGTERM)
    """
    apps.run(source, env=http.variables, status=-signal.SIGTERM)
    (chat,) = (span for span in http.spans if span.name == CHAT)
    assert attributes(chat)["otel_tokens.usage.source"] == "estimated"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("installs", ["before", "after"])
def test_an_apps_own_signal_handler_stays_in_charge(apps, http, installs, name):
    source = f"""
        import otel_tokens, signal
        if "{installs}" == "after":
            otel_tokens.instrument()
        earlier = signal.signal(signal.{name}, lambda *args: callable(earlier) and earlier(*args))
        otel_tokens.instrument()
        with otel_tokens.run("job"):
            signal.raise_signal(signal.{name})
        print("still here")
    """
    assert apps.run(source, env=http.variables).stdout == "still here\n"
    assert [(span.name, span.status.code) for span in http.spans] == [(AGENT, 0)]


@pytest.mark.parametrize(
    ("before", "set_up"),
    [
        (["nohup"], "pass"),
        pytest.param(
            [],
            "faulthandler.register(signal.SIGHUP)",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a handler in C"),
        ),
    ],
)
def test_a_hangup_that_would_not_end_the_app_does_not(apps, http, before, set_up):
    source = f"""
        import faulthandler, otel_tokens, signal
        {set_up}
        otel_tokens.instrument()
        with otel_tokens.run("job"):
            signal.raise_signal(signal.SIGHUP)
    """
    apps.run(source, before, http.variables)
    assert [(span.name, span.status.code) for span in http.spans] == [(AGENT, 0)]


def test_uninstrument_gives_the_signals_back(apps, http):
    source = """
        import otel_tokens, signal
        otel_tokens.instrument()
        assert callable(signal.getsignal(signal.SIGHUP))
        otel_tokens.uninstrument()
        print({signal.getsignal(number).name for number in (signal.SIGTERM, signal.SIGHUP)})
    """
    assert apps.run(source, env=http.variables).stdout == "{'SIG_DFL'}\n"


@pytest.mark.skipif((3, 12) <= sys.version_info < (3, 12, 3), reason="these start no thread once the main one ends")
def test_a_thread_that_outlives_the_main_one_is_exported(apps, http):
    source = """
        import concurrent.futures.thread, otel_tokens, threading
        otel_tokens.instrument()

        def work():
            threading.main_thread().join()
            with otel_tokens.run("job"):
                pass

        threading.Thread(target=work).start()
    """
    assert apps.run(source, env=http.variables).stderr == ""
    assert http.names == [AGENT]


def test_forked_workers_export_their_own_calls_and_not_their_parents(apps, receiver):
    source = """
        import multiprocessing, otel_tokens
        otel_tokens.instrument()
        ask("parent")
        otel_tokens.flush()  # The parent's connection is open, and one more span is waiting, at the fork.
        ask("parent")

        def work(_):
            ask("worker")

        with multiprocessing.get_context("fork").Pool(2) as pool:  # Leaving it sends the workers SIGTERM.
            pool.map(work, range(4), 1)
        ask("parent")
    """
    result = apps.run(source, env=receiver.variables | {"PYTHONWARNINGS": "ignore"})
    assert receiver.names == ["chat parent"] * 3 + ["chat worker"] * 4, result.stderr
    assert receiver.total("otel_tokens.calls") == receiver.total("gen_ai.client.operation.duration") == 7
    assert result.stderr == ""


def test_a_child_forked_during_a_grpc_export_can_export(apps):
    source = """
        import otel_tokens
        otel_tokens.instrument()
        with otel_tokens.run("parent"):
            pass
        input()
        if not os.fork():
            with otel_tokens.run("child"):
                pass
            os._exit(0)
        os.wait()
    """
    with Receiver("grpc") as receiver:
        take, exporting = receiver._take, threading.Event()
        receiver._take = lambda *request: (exporting.set(), time.sleep(0.2), take(*request))[-1]
        with apps.start(source, env=receiver.variables | {"OTEL_BSP_SCHEDULE_DELAY": "1"}) as process:
            assert exporting.wait(TIMEOUT)
            complaints = process.communicate("\n", TIMEOUT)[1]
    assert receiver.names == ["invoke_agent child", "invoke_agent parent"]
    assert "gRPC" not in complaints


def test_another_exporter_can_be_named(apps):
    source = """
        import otel_tokens
        otel_tokens.instrument()
        with otel_tokens.run("job"):
            pass
    """
    assert f'"name": "{AGENT}"' in apps.run(source, env={"OTEL_TRACES_EXPORTER": "console"}).stdout


def _resolve(signal, to_localhost=True, **variables):
    environ = {f"OTEL_{name}": value for name, value in variables.items()}
    return [(each.address, each.protocol) for each in destinations(signal, to_localhost, environ)]


def test_where_the_variables_point():
    assert _resolve("traces") == _resolve("metrics") == [("localhost:4317", "grpc")]
    assert _resolve("traces", to_localhost=False) == []
    assert _resolve("traces", EXPORTER_OTLP_ENDPOINT="http://c:4318") == [("c:4318", "http/protobuf")]
    assert _resolve("traces", EXPORTER_OTLP_ENDPOINT="https://u:secret@c/otlp?key=1") == [("c", "http/protobuf")]
    assert _resolve("traces", EXPORTER_OTLP_ENDPOINT="c:4318", EXPORTER_OTLP_PROTOCOL="grpc") == [("c:4318", "grpc")]
    assert _resolve("metrics", EXPORTER_OTLP_TRACES_ENDPOINT="http://c:4317") == []
    assert _resolve("metrics", EXPORTER_OTLP_ENDPOINT="http://c:4317", METRICS_EXPORTER="none") == []
    assert _resolve("traces", EXPORTER_OTLP_ENDPOINT="http://c:4317", SDK_DISABLED="true") == []


@pytest.mark.parametrize(
    "variables",
    [
        {"EXPORTER_OTLP_PROTOCOL": "http/json"},
        {"EXPORTER_OTLP_ENDPOINT": "http://c:port"},
        {"EXPORTER_OTLP_TRACES_ENDPOINT": "c:4318"},
    ],
)
def test_a_bad_variable_is_named(variables):
    with pytest.raises(ConfigurationError, match=f"^OTEL_{next(iter(variables))}: "):
        _resolve("traces", **variables)


def test_a_pool_can_always_end_its_workers(apps):
    """Without care, about one pool in a hundred waits for ever for a worker that missed its SIGTERM."""
    source = """
        import multiprocessing, otel_tokens

        otel_tokens.instrument(save="spans.jsonl")
        for _ in range(200):
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(abs, range(3), 1)
        print("ended")
    """
    assert apps.run(source).stdout == "ended\n"
