"""The package as users install it: in a clean environment outside the checkout, with only its declared dependencies."""

import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.export.apps import BIN, TIMEOUT, Apps
from tests.export.receiver import PROTOCOLS, Receiver, attributes

ROOT = Path(__file__).parents[2]
UV = shutil.which("uv", path=BIN) or "uv"
WAYS = ("otel-tokens run --", "opentelemetry-instrument", "instrument()")


def _environment(folder, *requirements):
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    install = [UV, "pip", "install", "--quiet", "--python", folder / "venv/bin/python"]
    subprocess.run([*install, *requirements], check=True, cwd=folder)
    return folder / "venv/bin"


@pytest.fixture(scope="session")
def no_certificates():
    """These tests keep them, as uv downloads packages."""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, ROOT], check=True)  # By way of the sdist.
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return _environment(tmp_path_factory.mktemp("wheel"), f"{wheel}[openai]")


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    return _environment(tmp_path_factory.mktemp("git"), f"otel-tokens[openai] @ git+{ROOT.as_uri()}")


@pytest.fixture(scope="module")
def server_stack(wheel, tmp_path_factory):
    return _environment(tmp_path_factory.mktemp("stack"), f"{wheel}[openai]", "gunicorn")


def test_the_wheel_has_every_file_of_the_package_and_no_other(wheel):
    files = [path for path in ROOT.glob("otel_tokens/**/*.*") if "__pycache__" not in path.parts]
    # Python reads a .pth file only at the top of site-packages.
    expected = {path.name if path.suffix == ".pth" else path.relative_to(ROOT).as_posix() for path in files}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert {Path(name).suffix for name in expected} >= {".json", ".lua", ".css", ".pth", ".typed"}


@pytest.mark.parametrize(
    ("origin", "way", "protocol"),
    [*(("installed", way, protocol) for way in WAYS for protocol in PROTOCOLS), ("from_git", WAYS[0], "grpc")],
)
def test_spans_reach_a_receiver(request, tmp_path, server, origin, way, protocol):
    installed = request.getfixturevalue(origin)
    source = "ask(); print(sys.modules['otel_tokens'].__file__)"
    program, *arguments = way.split()
    before = (installed / program, *arguments)
    if way == "instrument()":
        source, before = f"import otel_tokens; otel_tokens.instrument(); {source}", ()
    with Receiver(protocol) as receiver:
        result = Apps(tmp_path, server).run(source, before, receiver.variables, python=installed / "python")
    assert Path(result.stdout.strip()).is_relative_to(installed.parent)
    (span,) = receiver.spans
    assert attributes(span)["gen_ai.usage.input_tokens"] == server.bills[0].input
    assert attributes(span)["otel_tokens.cost.usd"] > 0 and receiver.total("otel_tokens.calls") == 1
    assert "in 1 call" in result.stderr if arguments else result.stderr == ""


def test_a_distro_keeps_its_place(wheel, tmp_path, server):
    scripts = _environment(tmp_path, f"{wheel}[openai]", "opentelemetry-distro")
    source = "ask(); from opentelemetry import trace; print(type(trace.get_tracer_provider()).__module__)"
    with Receiver("grpc") as receiver:
        before = [scripts / "opentelemetry-instrument"]
        result = Apps(tmp_path, server).run(source, before, receiver.variables, python=scripts / "python")
    assert (result.stdout, result.stderr) == ("opentelemetry.sdk.trace\n", "")
    assert receiver.names == ["chat gpt-4o"] and receiver.total("otel_tokens.calls") == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pre_forking_server_exports_every_call_once(server_stack, tmp_path, server, protocol):
    """The master spends from the budget and exports before it forks, and workers are replaced as they go."""
    source = """
        import otel_tokens
        from gunicorn.app.base import BaseApplication

        otel_tokens.instrument()
        budget = otel_tokens.budget(calls=81, store="sqlite:///" + os.environ["LEDGER"])
        with budget:
            ask("warm-up")
        otel_tokens.flush()

        def serve(environ, start_response):
            start_response("200 OK", [])
            try:
                with budget:
                    ask()
            except otel_tokens.BudgetExceeded:
                return [b"refused"]
            return [b"done"]

        class Server(BaseApplication):
            def load_config(self):
                options = {"bind": os.environ["BIND"], "workers": 3, "max_requests": 10, "loglevel": "warning"}
                for name, value in (options | {"preload_app": True, "control_socket_disable": True}).items():
                    if name in self.cfg.settings:
                        self.cfg.set(name, value)

            def load(self):
                return serve

        Server().run()
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, Receiver(protocol) as receiver:
        variables = receiver.variables | {"BIND": f"fd://{listener.fileno()}", "LEDGER": str(tmp_path / "ledger")}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        apps = Apps(tmp_path, server)
        with apps.start(source, (), variables, server_stack / "python", [listener.fileno()]) as master:
            with ThreadPoolExecutor(4) as pool:
                answers = list(pool.map(lambda _: urllib.request.urlopen(url, timeout=TIMEOUT).read(), range(100)))
            master.send_signal(signal.SIGTERM)
            assert master.communicate(timeout=TIMEOUT) == ("", "")
    assert sorted(answers) == [b"done"] * 80 + [b"refused"] * 20
    assert receiver.names == ["budget.exceeded"] * 20 + ["budget.warning"] + ["chat gpt-4o"] * 80 + ["chat warm-up"]
    assert receiver.total("otel_tokens.calls") == receiver.total("gen_ai.client.operation.duration") == 81
    assert receiver.total("otel_tokens.tokens") == sum(bill.input + bill.output for bill in server.bills)
