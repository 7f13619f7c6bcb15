"""`otel-tokens run`, as a user's shell would start it."""

import os
import signal
import subprocess
import sys
import venv

import pytest

from otel_tokens.report.sources.load import load
from tests.export.apps import AUTO, OTEL_TOKENS, TIMEOUT, Apps, saved_names
from tests.export.receiver import Receiver, attributes

NO_CALLS = "otel-tokens: no model calls were seen.\n"

EARLIER = '{"resourceSpans":[]}\n'


def run(*options):
    return (*OTEL_TOKENS, "run", *options, "--")


@pytest.fixture
def apps(tmp_path, server):
    return Apps(tmp_path, server)


def test_the_bill_and_the_budget_cover_every_kind_of_child(apps, server):
    source = """
        import multiprocessing, subprocess

        if __name__ == "__main__":
            ask()
            for method in ("fork", "spawn"):
                child = multiprocessing.get_context(method).Process(target=ask)
                child.start()
                child.join()
            subprocess.run(f"cd / && {sys.executable} -c 'import sys; sys.path += sys.argv[1:]; import app; app.ask()' "
                           + os.getcwd(), shell=True, check=True)
            try:
                ask()
            except Exception as error:
                print(type(error).__name__)
    """
    (apps.folder / "run.jsonl").write_text(EARLIER)
    result = apps.run(source, run("--live", "--save", "run.jsonl", "--budget-calls", "4"), status=3)
    assert result.stdout == "BudgetExceeded\n" and len(server.bills) == 4, result.stderr
    live = [line.split(" | ")[0] for line in result.stderr.splitlines() if line.startswith("otel-tokens: call")]
    assert live == [f"otel-tokens: call {number}" for number in (1, 2, 3, 4)]
    tokens = sum(bill.input + bill.output for bill in server.bills)
    assert f"{tokens} tokens in 4 calls" in result.stderr
    assert sum(turn.usage.total_tokens for turn in load([str(apps.folder / "run.jsonl")]).turns) == tokens


def test_an_app_keeps_its_provider_and_its_options_and_the_bill_sees_what_it_samples_out(apps):
    source = """
        import otel_tokens
        from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

        names = own_provider(sampler=ALWAYS_OFF)
        otel_tokens.instrument(save="mine.jsonl", prices={"gpt-4o": {"input": 0, "output": 1_000_000}})
        ask(max_tokens=7)
        assert names() == []
    """
    result = apps.run(source, run("--live"))
    assert "session $7.0000" in result.stderr and "in 1 call" in result.stderr and "Overriding" not in result.stderr
    assert saved_names(apps.folder / "mine.jsonl") == ["chat gpt-4o"]


@pytest.mark.parametrize(("protocol", "path", "inside"), [("grpc", "", ()), ("http/protobuf", "/v1/traces", AUTO)])
def test_an_endpoint_gets_each_span_once(apps, protocol, path, inside):
    source = """
        import otel_tokens
        from opentelemetry import trace

        with trace.get_tracer("app").start_as_current_span("request"), otel_tokens.run("job"):
            pass
    """
    with Receiver(protocol) as receiver:
        apps.run(source, (*run("--endpoint", receiver.url + path, "--save", "run.jsonl"), *inside))
    assert receiver.names == ["invoke_agent job", "request"]
    assert saved_names(apps.folder / "run.jsonl") == ["invoke_agent job"]


OWN_EXPORTER = """
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as Grpc
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as Http
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import SpanProcessor
        from opentelemetry.sdk.trace.export import BatchSpanProcessor as Batches
        from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
        import otel_tokens

        names = own_provider(resource=Resource({{"service.name": "shop"}}), {options})
        trace.get_tracer_provider().add_span_processor({processor})
        with otel_tokens.run("job"):
            ask()
"""
OURS = ["chat gpt-4o", "invoke_agent job"]


def run_with_own_exporter(apps, receiver, processor, options=""):
    """Our lines on stderr."""
    source = OWN_EXPORTER.format(processor=processor, options=options)
    result = apps.run(source, run("--endpoint", receiver.url, "--protocol", receiver.protocol))
    return [line for line in result.stderr.splitlines() if line.startswith("otel-tokens:")]


@pytest.mark.parametrize("options", ["", "sampler=ALWAYS_OFF"])
def test_an_endpoint_gets_our_spans_from_an_app_that_exports_elsewhere(apps, options):
    with Receiver("grpc") as typed, Receiver("http/protobuf") as apps_own:
        assert not run_with_own_exporter(apps, typed, f"Batches(Http('{apps_own.url}/v1/traces'))", options)
    assert (typed.names, apps_own.names) == (OURS, [] if options else OURS)
    chat, agent = typed.spans
    assert chat.parent_span_id == agent.span_id and "gen_ai.usage.input_tokens" in attributes(chat)
    assert attributes(typed.requests["traces"][0].resource_spans[0].resource)["service.name"] == "shop"


@pytest.mark.parametrize(
    ("protocol", "exporter"),
    [("grpc", "Grpc()"), ("http/protobuf", "Http()"), ("grpc", "Grpc('localhost:{port}', insecure=True)")],
)
def test_an_endpoint_that_the_app_exports_to_gets_each_span_once(apps, protocol, exporter):
    with Receiver(protocol) as typed:
        processor = f"Batches({exporter.format(port=typed.url.rpartition(':')[2])})"
        assert not run_with_own_exporter(apps, typed, processor)
    assert typed.names == OURS


def test_a_provider_that_may_export_there_is_left_to_it_with_one_line(apps):
    with Receiver("grpc") as typed:
        (line,) = run_with_own_exporter(apps, typed, "type('Vendor', (SpanProcessor,), {})()")
    assert "--endpoint gets no spans" in line and "its Vendor may send" in line
    assert typed.names == []


def test_a_span_that_is_open_when_the_app_sets_its_provider_arrives_once(apps):
    source = """
        import otel_tokens
        with otel_tokens.run("job"):
            names = own_provider()
            ask()
        assert names() == ["chat gpt-4o"]
    """
    with Receiver("grpc") as typed:
        apps.run(source, run("--endpoint", typed.url))
    assert typed.names == OURS


def test_an_app_that_moves_the_endpoint_gets_no_second_copy_there(apps):
    source = """
        import otel_tokens
        own_provider()
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = os.environ["OTHER"]
        ask()
    """
    with Receiver("grpc") as typed, Receiver("grpc") as other:
        result = apps.run(source, run("--endpoint", typed.url), {"OTHER": other.url})
    assert typed.names == other.names == [] and "--endpoint gets no spans" in result.stderr


def test_a_closed_terminal_loses_no_span_and_is_the_exit_status(apps):
    (apps.folder / "app.py").write_text(
        "import otel_tokens, time\n"
        "with otel_tokens.run('job'):\n"
        "    print('ready', flush=True)\n"
        "    while True:\n"
        "        time.sleep(0.05)\n"
    )
    terminal, session = os.openpty()
    log_in = [sys.executable, "-c", "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"]
    command = [*log_in, *run("--save", "run.jsonl"), sys.executable, "app.py"]
    with subprocess.Popen(command, cwd=apps.folder, stdin=session) as process:
        os.close(session)
        with open(terminal, "rb") as screen:
            assert screen.readline().strip() == b"ready"
        assert process.wait(TIMEOUT) == -signal.SIGHUP
    assert saved_names(apps.folder / "run.jsonl") == ["invoke_agent job"]


def test_without_an_endpoint_no_exporter_is_made_and_append_keeps_the_file(apps):
    source = """
        import otel_tokens
        from otel_tokens.startup import checks

        otel_tokens.instrument()
        assert not any(checks.check({}).destinations.values())
        with otel_tokens.run("job"):
            pass
    """
    for _ in range(2):
        apps.run(source, run("--save", "run.jsonl", "--append"))
    assert saved_names(apps.folder / "run.jsonl") == ["invoke_agent job"] * 2


def test_streams_status_and_an_existing_sitecustomize_pass_through_an_idle_process(apps):
    (site := apps.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text("greeting = 'hello'")
    source = """
        import sitecustomize
        assert not {"opentelemetry", "wrapt", "logging", "otel_tokens.lifecycle"} & sys.modules.keys()
        print(sitecustomize.greeting, sys.stdin.read())
        print("complaint", file=sys.stderr)
        sys.exit(7)
    """
    result = apps.run(source, run(), {"PYTHONPATH": str(site)}, status=7, stdin="world")
    assert (result.stdout, result.stderr) == ("hello world\n", "complaint\n" + NO_CALLS)


def test_another_environment_runs_with_one_line(apps):
    venv.create(apps.folder / "bare", symlinks=True)
    source = """
        import subprocess
        subprocess.run([sys.executable, "-c", "print('child')"])
    """
    result = apps.run(source, run(), python=apps.folder / "bare/bin/python")
    line, last = result.stderr.splitlines(keepends=True)
    assert "it is not installed for" in line and "no budget applies" in line
    assert (result.stdout, last) == ("child\n", NO_CALLS)


POST = """
    import urllib.request
    try:
        urllib.request.urlopen(os.environ["MODEL_URL"] + "/v1/chat/completions", b'{"model": "gpt-4o", "messages": []}')
    except OSError:
        print("refused")
"""


def test_under_a_budget_another_environment_runs_but_spends_nothing(apps, server):
    venv.create(apps.folder / "bare", symlinks=True)
    bare, limited = apps.folder / "bare/bin/python", run("--budget-usd", "1")
    assert apps.run("print('fine')", limited, python=bare).stdout == "fine\n"
    result = apps.run(POST, limited, python=bare, status=3)
    assert result.stdout == "refused\n" and "it is not installed for" in result.stderr
    assert "cannot be counted" in apps.run(POST, (*limited, bare, "-X", "utf8", "-uI"), status=2).stderr
    assert server.received == []


def test_a_process_in_which_we_fail_to_start_spends_nothing(apps, server):
    apps.run("    sys.modules['wrapt'] = None\n    import openai" + POST, run("--budget-usd", "1"), status=3)
    assert server.received == []


def test_the_budget_holds_whatever_pythonpath_says(apps, server):
    result = apps.run("ask(); ask()", (*run("--budget-calls", "1"), "env", "PYTHONPATH=src"), status=1)
    assert "BudgetExceeded" in result.stderr and len(server.bills) == 1


def test_the_budget_holds_in_a_child_that_is_given_other_variables(apps, server):
    source = """
        import subprocess
        ask()
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, "app.py", "child"], env={"MODEL_URL": os.environ["MODEL_URL"]})
    """
    assert "BudgetExceeded" in apps.run(source, run("--budget-calls", "1"), status=3).stderr
    assert len(server.bills) == 1


def test_the_apps_own_options_do_not_raise_the_limit(apps, server):
    source = "import otel_tokens; otel_tokens.instrument(budget_calls=9); ask(); ask(); ask()"
    assert "BudgetExceeded" in apps.run(source, run("--budget-calls", "2"), status=1).stderr
    assert len(server.bills) == 2


@pytest.mark.parametrize(("outer", "inner"), [("2", "9"), ("9", "2")])
def test_nested_runs_each_keep_their_budget_and_their_file(apps, server, outer, inner):
    runs = (
        *run("--budget-calls", outer, "--save", "outer.jsonl"),
        *run("--budget-calls", inner, "--save", "inner.jsonl"),
    )
    assert "BudgetExceeded" in apps.run("ask(); ask(); ask()", runs, status=1).stderr
    assert len(server.bills) == 2
    assert [len(load([str(apps.folder / name)]).turns) for name in ("outer.jsonl", "inner.jsonl")] == [2, 2]


def test_each_inner_run_starts_from_zero(apps, server):
    source = f"""
        import subprocess
        ask()
        if len(sys.argv) == 1:
            subprocess.run([*{run("--budget-calls", "1")}, sys.executable, "app.py", "inner"], check=True)
            ask()
    """
    assert "BudgetExceeded" in apps.run(source, run("--budget-calls", "2"), status=1).stderr
    assert len(server.bills) == 2


def test_the_commands_own_variables_replace_neither_the_limit_nor_the_file(apps, server):
    variables = "OTEL_TOKENS_BUDGET_CALLS=9", "OTEL_TOKENS_BUDGET_STORE=memory", "OTEL_TOKENS_SAVE=mine.jsonl"
    apps.run("ask(); ask()", (*run("--budget-calls", "1", "--save", "run.jsonl"), "env", *variables), status=1)
    assert len(server.bills) == len(load([str(apps.folder / "run.jsonl")]).turns) == 1


def test_a_budget_that_only_warns_leaves_the_exit_status(apps):
    apps.run("ask()", run("--budget-calls", "0"), {"OTEL_TOKENS_BUDGET_ACTION": "warn"})


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_an_interrupt_reaches_the_command_exactly_once(apps, send):
    source = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited := [signal.SIGINT, signal.SIGUSR1])
        print("ready", flush=True)
        for _ in range(2):
            print(signal.sigwait(awaited).name, flush=True)
    """
    with apps.start(source, run()) as process:
        process.stdout.readline()
        if send is os.killpg:
            process.send_signal(signal.SIGSTOP)  # So that a second interrupt could not merge with the first.
        send(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "SIGINT\n"
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGUSR1)
        assert process.communicate(timeout=TIMEOUT)[0] == "SIGUSR1\n"


def test_sigterm_still_prints_the_bill_and_is_the_exit_status(apps):
    source = """
        import otel_tokens, time
        with otel_tokens.run("fixer"):
            ask()
            print("ready", flush=True)
            while True:  # A signal that comes just before a sleep is handled only after it.
                time.sleep(0.05)
    """
    with apps.start(source, run()) as process:
        process.stdout.readline()
        process.terminate()
        bill = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == -signal.SIGTERM
    assert "fixer" in bill and "in 1 call" in bill


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        (["--budget-usd", "five"], {}, "Invalid value for '--budget-usd'"),
        (["--budget-tokens", ""], {}, "Invalid value for '--budget-tokens'"),
        (["--endpoint", "http://collector:port"], {}, "--endpoint: expected a URL"),
        (["--save", "missing/run.jsonl"], {}, "--save: cannot write to missing/run.jsonl"),
        ([], {"OTEL_TOKENS_PRICE": "x"}, "OTEL_TOKENS_PRICE: not an otel-tokens setting"),
        ([], {"OTEL_TOKENS_BUDGET_PER": "day"}, "a budget needs a limit"),
        ([], {"OTEL_TRACES_EXPORTER": "jaeger"}, "OTEL_TRACES_EXPORTER: no exporter 'jaeger' is installed"),
    ],
)
def test_bad_settings_stop_it_before_the_command_and_lose_nothing(apps, options, variables, message):
    (apps.folder / "run.jsonl").write_text(EARLIER)
    result = apps.run("print('started')", run("--save", "run.jsonl", *options), variables, status=2)
    assert message in result.stderr and result.stdout == ""
    assert (apps.folder / "run.jsonl").read_text() == EARLIER


def test_a_missing_command_has_the_shells_status(tmp_path):
    result = subprocess.run([*run(), "agent.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 127 and "Did you mean `python agent.py`?" in result.stderr


def test_help_imports_no_subcommand():
    code = "import sys; from otel_tokens.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    *shown, modules = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert {line.split()[0] for line in shown[-6:]} == {"run", "report", "whatif", "diff", "budget", "doctor"}
    assert not {"opentelemetry", "rich", "otel_tokens.cli.run"} & set(modules.split())


def test_appending_after_a_line_that_was_cut_off_loses_nothing_more(apps):
    path = apps.folder / "run.jsonl"
    apps.run("ask(); ask()", run("--save", "run.jsonl"))
    path.write_bytes(path.read_bytes()[:-200])
    apps.run("ask()", run("--save", "run.jsonl", "--append", "--budget-tokens", "50k"))
    recording = load([str(path)])
    assert len(recording.turns) == 2
    assert "line 2 is cut off" in recording.notes[0]


def test_live_lines_go_on_after_a_line_that_was_cut_off(apps):
    source = """
        with open(os.environ["_OTEL_TOKENS_BILL"], "a") as bill:  # As a process that was killed leaves it.
            bill.write('{"resourceSpans":[{"reso')
        ask()
    """
    assert "otel-tokens: call 1 |" in apps.run(source, run("--live")).stderr


@pytest.mark.parametrize("calls", ["", "ask()"])
def test_the_exit_status_stands_when_nobody_reads_the_bill(apps, calls):
    with apps.start(f"{calls}\ninput()\nsys.exit(7)", run(), {"PYTHONUNBUFFERED": ""}) as process:
        process.stderr.close()
        print(file=process.stdin, flush=True)
        assert process.wait(TIMEOUT) == 7


def test_calls_that_a_test_captures_are_billed_and_saved(apps):
    source = """
        from otel_tokens.testing import capture

        with capture():
            ask()
    """
    assert "in 1 call" in apps.run(source, run("--save", "run.jsonl")).stderr
    assert saved_names(apps.folder / "run.jsonl") == ["chat gpt-4o"]


@pytest.mark.parametrize("options", [[], ["--append"]])
def test_a_file_of_another_kind_is_never_saved_to(apps, options):
    result = apps.run("ask()", run("--save", "app.py", *options), status=2)
    assert "app.py exists and does not hold saved spans" in result.stderr
    assert (apps.folder / "app.py").read_text().endswith("ask()")


@pytest.mark.parametrize(
    ("source", "status", "saved"),
    [
        ("import otel_tokens\nwith otel_tokens.run('job'): sys.exit(4)", 4, ["chat earlier"]),
        ("ask(); sys.exit(4)", 4, ["chat gpt-4o"]),
        ("pass", 0, []),
    ],
)
def test_only_a_failure_before_the_first_call_leaves_the_earlier_run(apps, source, status, saved):
    apps.run("ask('earlier')", run("--save", "run.jsonl"))
    apps.run(source, run("--save", "run.jsonl"), status=status)
    assert saved_names(apps.folder / "run.jsonl") == saved
    assert [(path.name, path.stat().st_mode & 0o777) for path in apps.folder.glob("run*")] == [("run.jsonl", 0o600)]
