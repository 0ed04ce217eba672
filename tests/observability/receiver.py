"""An OTLP receiver on loopback, for HTTP and gRPC and all three signals."""

import gzip
import ssl
import threading
import zlib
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

    "unavailable" asks for the request to be sent again, and so does a receiver that has `busy_for` requests left.
    A request of more than `most_bytes` is too large.
    `tls` is the files of a certificate and its key, which clients must show too.
    `reply` is the body of each answer, and `status` the HTTP status of one that accepts.
    `retry_after` is that header of each HTTP answer.
    """

    def __init__(self, protocol, mood="healthy", *, port=0, most_bytes=4 * 1024 * 1024, tls=None):
        self.protocol = protocol
        self.mood = mood
        self.port, self.most_bytes, self.tls = port, most_bytes, tls
        self.busy_for, self.delay, self.attempts = 0, 0, 0
        self.reply, self.status, self.retry_after = b"", 200, ""
        self.bodies = {signal: [] for signal in GRPC_SERVICES}
        self.headers = []
        self._stopped = threading.Event()

    def __enter__(self):
        self.port = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()
        self.endpoint = f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"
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

    def points(self, name):
        """Every data point of that metric that has arrived, each with its resource's attributes."""
        return [
            (attributes_of(group.resource), point)
            for group in self._resource_metrics()
            for scope in group.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]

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
        """The HTTP status."""
        self.attempts += 1
        self._stopped.wait(None if self.mood == "hanging" else self.delay)
        if self.mood == "unavailable" or self.busy_for:
            self.busy_for = max(self.busy_for - 1, 0)
            return 503
        if self.mood != "healthy" or signal not in self.bodies:
            return 400
        if len(body) > self.most_bytes:
            return 413
        self.bodies[signal].append(body)
        self.headers.append({name.lower(): value for name, value in headers})
        return self.status

    def _serve_http(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                body = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}[
                    self.headers["content-encoding"]
                ](body)
                if receiver._stopped.is_set():
                    raise ConnectionAbortedError
                # A proxy is sent the whole URL.
                self.send_response(receiver._accept(self.path.partition("/v1/")[2], body, self.headers.items()))
                if receiver.retry_after:
                    self.send_header("retry-after", receiver.retry_after)
                self.send_header("content-length", str(len(receiver.reply)))
                self.end_headers()
                self.wfile.write(receiver.reply)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        if self.tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.tls[0])
            context.load_cert_chain(*self.tls)
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.handle_error = lambda *_: None  # Clients hang up on a hanging receiver.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stop = lambda: (server.shutdown(), server.server_close())
        return server.server_port

    def _serve_grpc(self):
        def export_of(signal):
            def export(body, context):
                if (status := self._accept(signal, body, context.invocation_metadata())) != 200:
                    code = "UNAVAILABLE" if status == 503 else "INVALID_ARGUMENT"
                    context.abort(grpc.StatusCode[code], "refused")
                return self.reply

            return {"Export": grpc.unary_unary_rpc_method_handler(export)}

        # Sharing a port, as gRPC would, could send some requests to another test's server.
        options = [("grpc.max_receive_message_length", self.most_bytes), ("grpc.so_reuseport", 0)]
        server = grpc.server(ThreadPoolExecutor(4), options=options)
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(name, export_of(signal)) for signal, name in GRPC_SERVICES.items()]
        )
        if self.tls:
            certificate, key = (path.read_bytes() for path in self.tls)
            credentials = grpc.ssl_server_credentials([(key, certificate)], certificate, require_client_auth=True)
            port = server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        else:
            port = server.add_insecure_port(f"127.0.0.1:{self.port}")
        server.start()
        self._stop = lambda: server.stop(None).wait()
        return port
