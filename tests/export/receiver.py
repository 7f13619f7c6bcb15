"""OTLP receivers on loopback ports, for both protocols."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PROTOCOLS = ("grpc", "http/protobuf")
_SIGNALS = {
    "traces": ("trace.v1.TraceService", ExportTraceServiceRequest),
    "metrics": ("metrics.v1.MetricsService", ExportMetricsServiceRequest),
    "logs": ("logs.v1.LogsService", ExportLogsServiceRequest),
}


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


class Receiver:
    def __init__(self, protocol, accepts=tuple(_SIGNALS), key=None, answer=b""):
        self.protocol, self.accepts, self.key = protocol, accepts, key
        self.requests = {signal: [] for signal in _SIGNALS}
        self.answer = answer
        self.refused = []

    def __enter__(self):
        port = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()
        self.url = f"http://127.0.0.1:{port}"
        self.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol}
        return self

    def __exit__(self, *_):
        self._stop()

    @property
    def spans(self):
        groups = (group for request in self.requests["traces"] for group in request.resource_spans)
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]

    @property
    def names(self):
        return sorted(span.name for span in self.spans)

    @property
    def events(self):
        groups = (group for request in self.requests["logs"] for group in request.resource_logs)
        return [record.event_name for group in groups for scope in group.scope_logs for record in scope.log_records]

    def total(self, name):
        """A counter's sum, or a histogram's count, over the latest export of each process."""
        latest = {}
        for group in (group for request in self.requests["metrics"] for group in request.resource_metrics):
            for metric in (metric for scope in group.scope_metrics for metric in scope.metrics if metric.name == name):
                values = [point.as_int for point in metric.sum.data_points]
                values += [point.count for point in metric.histogram.data_points]
                latest[attributes(group.resource)["service.instance.id"]] = sum(values)
        return sum(latest.values())

    def _take(self, signal, data, headers):
        if self.key and headers.get("x-key") != self.key:
            return 401
        if signal not in self.accepts:
            self.refused.append(signal)
            return 404
        self.requests[signal].append(_SIGNALS[signal][1].FromString(data))
        return 200

    def _serve_grpc(self):
        def handler(signal):
            def export(data, context):
                status = self._take(signal, data, dict(context.invocation_metadata()))
                if status != 200:
                    context.abort(
                        {401: grpc.StatusCode.UNAUTHENTICATED, 404: grpc.StatusCode.UNIMPLEMENTED}[status], ""
                    )
                return self.answer

            service = f"opentelemetry.proto.collector.{_SIGNALS[signal][0]}"
            return grpc.method_handlers_generic_handler(
                service, {"Export": grpc.unary_unary_rpc_method_handler(export)}
            )

        server = grpc.server(ThreadPoolExecutor(4), [handler(signal) for signal in _SIGNALS])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._stop = lambda: server.stop(None).wait()
        return port

    def _serve_http(self):
        take, answer = self._take, self.answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                data = self.rfile.read(int(self.headers["content-length"]))
                self.send_response(take(self.path.removeprefix("/v1/"), data, self.headers))
                self.send_header("content-length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stop = lambda: (server.shutdown(), server.server_close())
        return server.server_address[1]


@contextmanager
def dead_endpoint(hangs=False):
    """The URL of a port that we hold, which refuses connections or takes them and says nothing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if hangs:
            held.listen()
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
