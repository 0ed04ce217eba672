"""An OTLP receiver on loopback, for HTTP and gRPC and all three signals."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

GRPC_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}


def attributes_of(item):
    return {pair.key: value_of(pair.value) for pair in item.attributes}


def value_of(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [value_of(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return {pair.key: value_of(pair.value) for pair in value.kvlist_value.values}
    return getattr(value, kind) if kind else None


class Receiver:
    """Keeps each request's bytes. With `mood` "hanging" it never answers, and with "refusing" it rejects all.

    "unavailable" refuses in the way that makes a gRPC client reconnect.
    `reply` is the body of each answer, and `status` the HTTP status of one that accepts.
    """

    def __init__(self, protocol, mood="healthy"):
        self.protocol = protocol
        self.mood = mood
        self.reply, self.status = b"", 200
        self.bodies = {signal: [] for signal in GRPC_SERVICES}
        self.headers = []
        self._stopped = threading.Event()

    def __enter__(self):
        self.port = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol}
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._stop()

    @property
    def exported_bytes(self):
        return b"".join(body for bodies in self.bodies.values() for body in bodies)

    @property
    def resources(self):
        groups = [*self._resource_spans(), *self._resource_metrics(), *self._resource_logs()]
        return [attributes_of(group.resource) for group in groups]

    @property
    def spans(self):
        return [span for group in self._resource_spans() for scope in group.scope_spans for span in scope.spans]

    @property
    def metrics(self):
        """The latest of each, by name."""
        scopes = [scope for group in self._resource_metrics() for scope in group.scope_metrics]
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    @property
    def logs(self):
        return [log for group in self._resource_logs() for scope in group.scope_logs for log in scope.log_records]

    def _resource_spans(self):
        return [x for body in self.bodies["traces"] for x in ExportTraceServiceRequest.FromString(body).resource_spans]

    def _resource_metrics(self):
        requests = map(ExportMetricsServiceRequest.FromString, self.bodies["metrics"])
        return [x for request in requests for x in request.resource_metrics]

    def _resource_logs(self):
        return [x for body in self.bodies["logs"] for x in ExportLogsServiceRequest.FromString(body).resource_logs]

    def _accept(self, signal, body, headers):
        if self.mood == "hanging":
            self._stopped.wait()
        if self.mood != "healthy" or signal not in self.bodies:
            return False
        self.bodies[signal].append(body)
        self.headers.append({name.lower(): value for name, value in headers})
        return True

    def _serve_http(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if self.headers["content-encoding"] == "gzip":
                    body = gzip.decompress(body)
                accepted = receiver._accept(self.path.removeprefix("/v1/"), body, self.headers.items())
                self.send_response(receiver.status if accepted else 400)
                self.send_header("content-length", str(len(receiver.reply)))
                self.end_headers()
                self.wfile.write(receiver.reply)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.handle_error = lambda *_: None  # Clients hang up on a hanging receiver.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stop = lambda: (server.shutdown(), server.server_close())
        return server.server_port

    def _serve_grpc(self):
        def export_of(signal):
            def export(body, context):
                if not self._accept(signal, body, context.invocation_metadata()):
                    code = "UNAVAILABLE" if self.mood == "unavailable" else "INVALID_ARGUMENT"
                    context.abort(grpc.StatusCode[code], "refused")
                return self.reply

            return {"Export": grpc.unary_unary_rpc_method_handler(export)}

        # The message limit stays at gRPC's default of 4 MiB, as in a collector.
        server = grpc.server(ThreadPoolExecutor(4))
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(name, export_of(signal)) for signal, name in GRPC_SERVICES.items()]
        )
        port = server.add_insecure_port("localhost:0")
        server.start()
        self._stop = lambda: server.stop(None).wait()
        return port
