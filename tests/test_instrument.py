"""instrument() and uninstrument(): options, laziness, and patching without being asked."""

import gc
import inspect
import os
import signal
import sys
import threading
import weakref
from dataclasses import fields

import pytest
from openai._base_client import SyncAPIClient
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import otel_tokens
from otel_tokens import ConfigurationError, engine, integrations
from otel_tokens.report.sources.load import load
from otel_tokens.runtime import imports, patching
from otel_tokens.settings import Settings
from otel_tokens.startup import checks, lifecycle
from otel_tokens.testing import Captured, capture
from tests.export.apps import AUTO, Apps, saved_names, saved_spans
from tests.export.receiver import Receiver

NO_EXPORT = {"OTEL_TRACES_EXPORTER": "none"}


@pytest.fixture(autouse=True)
def uninstrumented(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    otel_tokens.uninstrument()
    yield
    otel_tokens.uninstrument()


@pytest.fixture
def apps(tmp_path, server):
    return Apps(tmp_path, server)


@pytest.fixture
def ask(server):
    client = server.openai()
    return lambda model="gpt-4o": client.chat.completions.create(
        model=model, messages=[{"role": "user", "content": "Hi"}]
    )


def test_the_signatures_follow_the_settings_and_the_budget_class():
    expected = {*checks.PROVIDERS.values(), *(option.name for option in fields(Settings))}
    assert inspect.signature(otel_tokens.instrument).parameters.keys() == expected
    ours, theirs = (inspect.signature(each).parameters for each in (otel_tokens.budget, otel_tokens.Budget))
    assert {name: p.default for name, p in ours.items()} == {name: p.default for name, p in theirs.items()}


def test_twice_is_once_and_uninstrument_restores_everything(ask, monkeypatch):
    def state():
        patchable = (vars(SyncAPIClient)["request"], vars(threading.Thread)["start"], trace.ProxyTracer._tracer)
        return [*map(id, patchable), os._exit, signal.getsignal(signal.SIGTERM), list(sys.meta_path)]

    monkeypatch.delenv("OTEL_TRACES_EXPORTER")
    with Receiver("http/protobuf") as receiver:
        for name, value in receiver.variables.items():
            monkeypatch.setenv(name, value)
        before = state()
        for model in ("first", "second"):
            otel_tokens.instrument()
            otel_tokens.instrument()
            otel_tokens.TokensInstrumentor().instrument()
            assert otel_tokens.TokensInstrumentor().is_instrumented_by_opentelemetry
            ask(model)
            otel_tokens.uninstrument()
            assert state() == before and not otel_tokens.TokensInstrumentor().is_instrumented_by_opentelemetry
            ask("unseen")
    assert receiver.names == ["chat first", "chat second"]


def test_a_budget_works_without_instrument_and_later_options_take_effect(ask, server):
    with otel_tokens.budget(calls=1), pytest.raises(otel_tokens.BudgetExceeded):
        ask()
        ask()
    assert len(server.received) == 1
    sink = Captured()
    otel_tokens.instrument(tracer_provider=sink.tracer_provider, meter_provider=sink.meter_provider)
    otel_tokens.instrument(prices={"mine": {"input": 1_000_000, "output": 0}})
    ask("mine")
    assert sink.cost == server.bills[-1].input
    assert sum(point.value for point in sink.metric("otel_tokens.calls")) == 1


def test_patching_for_a_run_starts_no_exporter(ask, monkeypatch):
    monkeypatch.delenv("OTEL_TRACES_EXPORTER")
    with Receiver("http/protobuf") as receiver:
        for name, value in receiver.variables.items():
            monkeypatch.setenv(name, value)
        with otel_tokens.run("job") as run:
            ask()
        otel_tokens.uninstrument()
    assert run.calls == 1 and not any(receiver.requests.values())


def test_new_options_do_not_refill_the_budget_of_the_process(ask):
    otel_tokens.instrument(budget_calls=1)
    ask()
    otel_tokens.instrument(stream_usage=False)
    with pytest.raises(otel_tokens.BudgetExceeded):
        ask()


def test_capture_keeps_recording_when_the_code_under_test_calls_instrument(ask):
    with capture() as captured:
        otel_tokens.instrument()
        ask()
    assert len(captured.calls) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"live": "maybe"}, "live: expected true or false"),
        ({"prices": "missing.toml"}, "missing.toml: No such file"),
        ({"save": "missing/run.jsonl"}, "save: cannot write to missing/run.jsonl"),
        ({"budget_per": "day"}, "a budget needs a limit"),
    ],
)
def test_a_bad_option_raises_and_changes_nothing(options, message):
    with pytest.raises(ConfigurationError, match=message):
        otel_tokens.instrument(**options)
    assert engine.active is None and not lifecycle.is_instrumented()


@pytest.mark.parametrize(
    ("variables", "said", "is_refused"),
    [
        ({"BUDGET_USD": "$5"}, "OTEL_TOKENS_BUDGET_USD: expected a plain number", True),
        ({"BUDGET_DOLLARS": "5"}, "OTEL_TOKENS_BUDGET_DOLLARS: not an otel-tokens setting", True),
        ({"BUDGET_CALLS": "5", "BUDGET_STORE": "ftp://x"}, "a budget's store is", True),
        ({"BUDGET_CALLS": "0", "LIVE": "maybe"}, "OTEL_TOKENS_LIVE: expected true or false. It is ignored", True),
        ({"PRICES": "missing.toml"}, "missing.toml: No such file or directory. It is ignored", False),
    ],
)
def test_a_bad_variable_at_start_up_is_one_line_and_leaves_no_budget_off(
    ask, server, monkeypatch, caplog, variables, said, is_refused
):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_TOKENS_{name}", value)
    before = dict(os.environ)
    otel_tokens.TokensInstrumentor().instrument(skip_dep_check=True)
    (line,) = caplog.messages
    assert said in line and dict(os.environ) == before
    try:
        ask()
    except otel_tokens.BudgetExceeded:
        pass
    assert len(server.received) == (0 if is_refused else 1)


def test_a_bad_variable_does_not_stop_the_next_instrumentor(apps):
    site = apps.folder / "site"
    (info := site / "zz-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: zz\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opentelemetry_post_instrument]\nzz = zz:announce\n")
    (site / "zz.py").write_text("def announce(): print('the rest were loaded')")
    result = apps.run("", AUTO, NO_EXPORT | {"PYTHONPATH": str(site), "OTEL_TOKENS_BUDGET_USD": "five"})
    assert result.stdout == "the rest were loaded\n"
    (line,) = result.stderr.splitlines()
    assert line.startswith("otel-tokens: OTEL_TOKENS_BUDGET_USD: ")


def test_an_async_clients_first_call_has_nothing_heavy_left_to_load(apps):
    source = """
        import httpx2, otel_tokens
        otel_tokens.instrument()
        assert {"genai_prices", "otel_tokens.calls.driver"} <= sys.modules.keys() and "openai" not in sys.modules
    """
    assert apps.run(source, env=NO_EXPORT).stderr == ""


def test_instrument_loads_nothing_heavy_until_a_library_is_imported(apps):
    source = """
        import otel_tokens, threading
        otel_tokens.instrument(save="run.jsonl")
        heavy = {"opentelemetry", "wrapt", "pydantic_core", "genai_prices", "openai", "anthropic", "langchain_core"}
        assert not heavy & sys.modules.keys() and threading.active_count() == 1
        os.chdir("..")
        ask()
        assert not {"anthropic", "langchain_core", "grpc"} & sys.modules.keys()
        assert type(sys.modules["openai._base_client"].__loader__).__name__ == "SourceFileLoader"
    """
    assert apps.run(source, env=NO_EXPORT).stderr == ""
    assert saved_names(apps.folder / "run.jsonl") == ["chat gpt-4o"]


def test_a_tokenizer_that_fails_to_import_leaves_the_budget_on(ask, tmp_path, monkeypatch, caplog):
    (tmp_path / "broken_tokenizer.py").write_text("raise OSError('no vocabulary')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OTEL_TOKENS_TOKENIZER", "broken_tokenizer:count")
    monkeypatch.setenv("OTEL_TOKENS_BUDGET_CALLS", "0")
    lifecycle.instrument_from_variables()
    assert "OTEL_TOKENS_TOKENIZER: no vocabulary. It is ignored" in caplog.text
    with pytest.raises(otel_tokens.BudgetExceeded):
        ask()


def test_threads_that_enter_the_first_budgets_together_are_all_held_to_them(ask, server):
    together, refusals = threading.Barrier(8), []

    def work():
        together.wait()
        with otel_tokens.budget(calls=0), pytest.raises(otel_tokens.BudgetExceeded) as refusal:
            ask()
        refusals.append(refusal)

    threads = [threading.Thread(target=work) for _ in range(8)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert len(refusals) == 8 and not server.received


def test_an_import_hook_runs_once_the_module_is_whole_and_shares_it_with_wrapts(tmp_path, monkeypatch):
    import wrapt

    (tmp_path / "late_module.py").write_text("value = 42")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    imports.when_imported("late_module", lambda module: seen.append(("ours", module.value)))
    wrapt.register_post_import_hook(lambda module: seen.append(("wrapt", module.value)), "late_module")
    __import__("late_module")
    del sys.modules["late_module"]
    assert sorted(seen) == [("ours", 42), ("wrapt", 42)]


def test_a_patch_does_not_keep_a_class_alive():
    kind = type("Model", (), {"call": lambda self: 1})
    patching.wrap(kind, "call", lambda wrapped, instance, args, kwargs: wrapped() + 1)
    assert kind().call() == 2
    reference = weakref.ref(kind)
    del kind
    gc.collect()
    assert reference() is None
    integrations.uninstall()


class TestSave:
    def test_lines_are_otlp_json_with_the_providers_ids(self, ask, server, tmp_path):
        sink = Captured()
        otel_tokens.instrument(tracer_provider=sink.tracer_provider, save=tmp_path / "run.jsonl")
        with otel_tokens.run("job"):
            assert ReadableSpan in type(trace.get_current_span()).__mro__
            ask()
        chat, agent = saved_spans(tmp_path / "run.jsonl")
        context = sink.spans[0].context
        assert (chat["traceId"], chat["spanId"]) == (f"{context.trace_id:032x}", f"{context.span_id:016x}")
        assert (chat["parentSpanId"], chat["kind"]) == (agent["spanId"], 3)
        values = {item["key"]: item["value"] for item in chat["attributes"]}
        assert values.keys() == sink.spans[0].attributes.keys()
        assert values["gen_ai.usage.input_tokens"] == {"intValue": str(server.bills[0].input)}

    @pytest.mark.parametrize("provider", [None, TracerProvider(ALWAYS_OFF, shutdown_on_exit=False)])
    def test_a_trace_that_nobody_records_is_saved_whole(self, ask, tmp_path, provider):
        otel_tokens.instrument(tracer_provider=provider, save=tmp_path / "run.jsonl")
        with otel_tokens.run("job") as run:
            with trace.NoOpTracer().start_as_current_span("the app's own"):
                ask()
            ask()
        first, second, agent = saved_spans(tmp_path / "run.jsonl")
        assert first["parentSpanId"] == second["parentSpanId"] == agent["spanId"] != first["spanId"]
        assert [turn.usage for turn in load([str(tmp_path / "run.jsonl")]).turns] == [t.usage for t in run.turns]

    def test_a_burst_from_several_processes_loses_nothing_even_to_sigkill(self, apps):
        source = """
            import otel_tokens
            otel_tokens.instrument(save="run.jsonl")
            with otel_tokens.run("warm"):
                pass
            for worker in range(3):
                if not os.fork():
                    for _ in range(300):
                        with otel_tokens.run("job", labels={"wide": "x" * 9000}):
                            pass
                    os.kill(os.getpid(), 9)
            for worker in range(3):
                os.wait()
        """
        apps.run(source, env=NO_EXPORT)
        assert len({span["spanId"] for span in saved_spans(apps.folder / "run.jsonl")}) == 901

    def test_a_file_that_vanishes_is_one_warning(self, ask, tmp_path, caplog):
        (folder := tmp_path / "gone").mkdir()
        otel_tokens.instrument(save=folder / "run.jsonl")
        (folder / "run.jsonl").unlink()
        folder.rmdir()
        assert ask().choices and ask().choices
        (line,) = caplog.messages
        assert "could not be saved" in line


def test_live_lines_mark_what_is_unknown_and_keep_names_as_text(ask, server, capsys):
    otel_tokens.instrument(live=True, prices={"mine": {"input": 1000, "output": 2000, "context_window": 4000}})
    server.script(input=1000, output=100)
    server.script(input=2000, output=50)
    server.script(usage=False)
    for model in ("mine", "mine", "odd\x1b[2J\nname"):
        ask(model)
    first, second, third = capsys.readouterr().err.splitlines()
    assert first == "otel-tokens: call 1 | 1,000 in / 100 out | session $1.2000 | context 25% | mine"
    assert second == "otel-tokens: call 2 | 2,000 in / 50 out | session $3.3000 | context 50% | mine"
    assert third.startswith("otel-tokens: call 3 | ~") and third.endswith(r"~$3.3000 + unpriced | odd\x1b[2J\nname")


@pytest.mark.parametrize("first_use", ["budget(calls=1)", "resume(None)", "tool"])
def test_whichever_name_starts_the_engine_every_patch_is_applied(apps, first_use):
    source = f"""
        import otel_tokens, queue
        otel_tokens.instrument()
        otel_tokens.{first_use}
        assert hasattr(os.fork, "__wrapped__") and hasattr(queue.Queue._put, "__wrapped__")
    """
    assert apps.run(source, env=NO_EXPORT).stderr == ""
