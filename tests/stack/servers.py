"""The real programs, on free loopback ports, reading the files in collector/ with only their addresses changed."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

HERE = Path(__file__).parent
CONFIG = HERE.parents[1] / "collector"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "otel-tokens" / "stack"

# Below the ports that the system hands out, which any process could take before a program has started to listen.
# Each of pytest's workers has its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_ports = iter(range(20_000 + 500 * _WORKER, 20_500 + 500 * _WORKER))


def program(*names):
    path = f"{CACHE / 'bin'}{os.pathsep}{os.environ['PATH']}"
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    assert found, f"{names[0]} is missing: run tests/stack/setup.sh"
    return found


def free_address():
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise RuntimeError("no port is free")


def eventually(check, seconds=120):
    """The first true result of `check`, which may also fail an assertion or a request until then."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(AssertionError, OSError):
            if result := check():
                return result
        time.sleep(0.2)
    result = check()
    assert result, f"still {result!r} after {seconds} s"
    return result


def get_json(address, path, **query):
    with urlopen(f"http://{address}{path}?{urlencode(query)}", timeout=30) as response:
        return json.load(response)


def edited_copy(name, folder, replacements):
    text = (CONFIG / name).read_text()
    for old, new in replacements.items():
        assert old in text, f"{name} no longer has {old}"
        text = text.replace(old, new)
    (folder / name).write_text(text)
    return folder / name


class Server:
    def __init__(self, folder, command, listens, **variables):
        self.command, self.listens, self.variables = command, listens, variables
        self.folder = folder
        self.log = folder / f"{Path(command[0]).name}.log"

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=os.environ | self.variables, cwd=self.folder, stdout=log, stderr=log
            )
        eventually(lambda: self.process.poll() is not None or all(map(_is_open, self.listens)))
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, stop


def _is_open(address):
    host, port = address.split(":")
    socket.create_connection((host, int(port))).close()
    return True


class OtlpServer(Server):
    def __init__(self, folder, command, also_listens, **variables):
        self.otlp = {"grpc": free_address(), "http/protobuf": free_address()}
        variables |= {"OTLP_GRPC": self.otlp["grpc"], "OTLP_HTTP": self.otlp["http/protobuf"]}
        super().__init__(folder, command, [*self.otlp.values(), also_listens], **variables)


class Jaeger(OtlpServer):
    def __init__(self, folder, *arguments):
        self.address = free_address()
        command = [program("jaeger"), f"--config={CONFIG / 'jaeger.yaml'}", *arguments]
        super().__init__(folder, command, self.address, QUERY_HTTP=self.address, QUERY_GRPC=free_address())

    def search(self, service, **query):
        """A list of spans for each trace, in the order of their starts, with tags as a dict."""
        traces = get_json(self.address, "/api/traces", service=service, limit=10_000, **query)["data"] or []
        return [sorted(map(_span, trace["spans"]), key=lambda span: span["startTime"]) for trace in traces]


def _span(span):
    parent = next((reference["spanID"] for reference in span["references"]), None)
    return span | {
        "name": span["operationName"],
        "parent": parent,
        "tags": {t["key"]: t["value"] for t in span["tags"]},
    }


class Collector(OtlpServer):
    def __init__(self, folder, jaeger, *overlays, **variables):
        self.metrics = free_address()
        command = [program("otelcol"), *(f"--config={file}" for file in (CONFIG / "collector.yaml", *overlays))]
        super().__init__(folder, command, self.metrics, METRICS=self.metrics, JAEGER=jaeger.otlp["grpc"], **variables)


class Balancer(OtlpServer):
    def __init__(self, folder, collectors):
        self.metrics = free_address()
        backends = json.dumps([collector.otlp["grpc"] for collector in collectors])
        command = [program("otelcol"), f"--config={CONFIG / 'balancer.yaml'}"]
        super().__init__(folder, command, self.metrics, METRICS_PORT=self.metrics.split(":")[1], COLLECTORS=backends)


class Alertmanager(Server):
    def __init__(self, folder, webhook):
        self.address = free_address()
        fill_in = {"# webhook_configs": "webhook_configs", "https://example.com/alerts": webhook.url}
        command = [
            program("prometheus-alertmanager", "alertmanager"),
            f"--config.file={edited_copy('alertmanager.yaml', folder, fill_in)}",
            f"--storage.path={folder / 'alertmanager'}",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]
        super().__init__(folder, command, [self.address])


class Prometheus(Server):
    def __init__(self, folder, collector, alertmanager, rule_edits, behind=()):
        self.address = free_address()
        addresses = {"collector:8889": collector.metrics, "alertmanager:9093": alertmanager.address}
        addresses |= {f"collector-{number}:8889": each.metrics for number, each in enumerate(behind, 1)}
        config = edited_copy("prometheus.balanced.yaml" if behind else "prometheus.yaml", folder, addresses)
        edited_copy("rules.yaml", folder, rule_edits)
        command = [
            program("prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'prometheus'}",
            f"--web.listen-address={self.address}",
        ]
        super().__init__(folder, command, [self.address])

    def query(self, expression):
        return get_json(self.address, "/api/v1/query", query=expression)["data"]["result"]

    def total(self, expression):
        return sum(float(series["value"][1]) for series in self.query(expression))


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.received = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def alerts(self, name, service, status="firing"):
        return [
            alert
            for alert in self.received
            if (alert["labels"]["alertname"], alert["labels"].get("service_name"), alert["status"])
            == (name, service, status)
        ]


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received += json.loads(self.rfile.read(int(self.headers["content-length"])))["alerts"]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
