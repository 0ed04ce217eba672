"""One OTLP request, over HTTP or gRPC, and what its reply means. The SDK's exporters throw the reply away."""

import gzip
import re
import zlib
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from time import time
from typing import Any, Literal
from urllib.parse import urlsplit

from attrs import frozen

from twinflow._version import __version__
from twinflow.observability._environment import read_text
from twinflow.observability._grpc_forks import grpc_request, is_grpc_usable
from twinflow.observability._otlp import OtlpTarget

_USER_AGENT = f"twinflow/{__version__}"
_CONNECT_SECONDS = 10.0
_WEB_PAGE = re.compile(rb"\s*<(!doctype )?html", re.IGNORECASE)
_GRPC_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
# The statuses after which OTLP says to try again.
_HTTP_RETRIES = (429, 502, 503, 504)
_GRPC_RETRIES = ("CANCELLED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")


@frozen
class Reply:
    """What came of a request. After `busy` or `unreachable`, it is worth sending again."""

    outcome: Literal["accepted", "refused", "too large", "busy", "unreachable"]
    reason: str = ""
    body: bytes = b""
    retry_after: float = 0.0


class Transport:
    """It connects on first use, so that a server which forks its workers has no connection to share with them."""

    packages: tuple[str, ...]

    def __init__(self, target: OtlpTarget) -> None:
        self.target = target
        self._connection: Any = None
        try:
            for package in self.packages:
                import_module(package)
        except ImportError as error:
            raise ModuleNotFoundError(
                f"Exporting to {target.label} needs a package that is not installed. "
                f"Run: pip install opentelemetry-exporter-otlp-proto-{target.transport}, "
                'or in a clone of twinflow: pip install ".[otlp]"',
                name=error.name,
            ) from error
        self._make_credentials = _credential_provider(target)

    def send(self, body: bytes, seconds: float) -> Reply:
        raise NotImplementedError

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()


class HttpTransport(Transport):
    """`requests` reads the usual variables for proxies and certificate bundles."""

    packages = ("requests",)

    def send(self, body: bytes, seconds: float) -> Reply:
        import requests

        target = self.target
        if self._connection is None:
            self._connection = (self._make_credentials or requests.Session)()
        headers = {"user-agent": _USER_AGENT, **target.headers, "content-type": "application/x-protobuf"}
        if target.compression != "none":
            # The quickest level makes spans a tenth of their size; the default takes ten times as long for little more.
            body = gzip.compress(body, 1) if target.compression == "gzip" else zlib.compress(body, 1)
            headers["content-encoding"] = target.compression
        try:
            reply = self._connection.post(
                target.endpoint,
                body,
                headers=headers,
                timeout=(min(seconds, _CONNECT_SECONDS), seconds),
                # Or else a login in ~/.netrc would take that header's place.
                auth=(lambda request: request) if "authorization" in headers else None,
                allow_redirects=False,
                verify=target.certificate,
                cert=target.client_certificate and (target.client_certificate, target.client_key),
            )
        except requests.ReadTimeout:
            return Reply("busy", f"no answer in {seconds:g} s")
        except requests.RequestException as error:
            return Reply("unreachable", _root_cause(error))
        status = reply.status_code
        if 200 <= status < 300:
            if _WEB_PAGE.match(reply.content):
                return Reply("refused", "the endpoint answers with a web page. Give the back end's OTLP endpoint")
            return Reply("accepted", body=reply.content)
        if 300 <= status < 400:
            return Reply("refused", f"the endpoint redirects ({status}). Give the URL that it leads to")
        reason = f"HTTP {status} {reply.reason}"
        if status in _HTTP_RETRIES:
            return Reply("busy", reason, retry_after=_retry_after(reply.headers.get("retry-after", "")))
        return Reply("too large" if status == 413 else "refused", reason)


class GrpcTransport(Transport):
    """gRPC reads the usual variables for proxies."""

    packages = ("grpc", "google.rpc.error_details_pb2")

    def send(self, body: bytes, seconds: float) -> Reply:
        if not is_grpc_usable():
            return Reply("refused", "this process was forked during a slow request, which breaks gRPC. Use HTTP")
        with grpc_request():
            return self._send(body, seconds)

    def _send(self, body: bytes, seconds: float) -> Reply:
        import grpc

        if self._connection is None:
            self._connection = self._connect(grpc)
        export = self._connection.unary_unary(_GRPC_METHODS[self.target.signal])
        try:
            return Reply("accepted", body=export(body, timeout=seconds, metadata=tuple(self.target.headers.items())))
        except grpc.RpcError as error:
            code, details, delay = error.code().name, error.details() or "", _retry_delay(error)
        reason = f"{code}: {details}"
        if code == "DEADLINE_EXCEEDED":
            return Reply("busy", f"no answer in {seconds:g} s")
        # gRPC has one code for a server that is absent and one that is busy, and one for a size and a quota.
        if code == "UNAVAILABLE" and re.search("failed to connect|resol(ving|ution)", details):
            return Reply("unreachable", reason)
        if code in _GRPC_RETRIES or (code == "RESOURCE_EXHAUSTED" and delay is not None):
            return Reply("busy", reason, retry_after=delay or 0.0)
        return Reply("too large" if code == "RESOURCE_EXHAUSTED" and "large" in details else "refused", reason)

    def _connect(self, grpc: Any) -> Any:
        target = self.target
        url = urlsplit(target.endpoint)
        address = target.endpoint if url.scheme == "unix" else url.netloc or target.endpoint
        # By default, gRPC waits up to two minutes before it looks for a server again.
        options = [("grpc.primary_user_agent", _USER_AGENT), ("grpc.max_reconnect_backoff_ms", 1000)]
        compression = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}.get(target.compression)
        if url.scheme == "http" or (target.insecure and url.scheme not in ("https", "grpcs", "tls")):
            return grpc.insecure_channel(address, options, compression)
        files = (target.certificate, target.client_key, target.client_certificate)
        credentials = (
            self._make_credentials()
            if self._make_credentials
            else grpc.ssl_channel_credentials(*(path and Path(path).read_bytes() for path in files))
        )
        return grpc.secure_channel(address, credentials, options, compression)


def transport_to(target: OtlpTarget) -> Transport:
    return GrpcTransport(target) if target.transport == "grpc" else HttpTransport(target)


def _credential_provider(target: OtlpTarget) -> Any:
    """What makes a `requests` session or gRPC credentials, if a package for that is named, as Google Cloud's is."""
    prefix = f"OTEL_PYTHON_EXPORTER_OTLP_{target.transport}"
    for variable in (f"{prefix}_{target.signal}_CREDENTIAL_PROVIDER".upper(), f"{prefix}_CREDENTIAL_PROVIDER".upper()):
        if name := read_text(variable):
            for entry in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
                return entry.load()
            raise ValueError(f"{variable} is {name!r}, but no installed package provides that.")
    return None


def _root_cause(error: BaseException) -> str:
    """The outer errors quote the URL, which may hold a key."""
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return re.sub(r"\?\S+", "", f"{type(error).__name__}: {error}")


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return float(header) if header.strip().isdecimal() else parsedate_to_datetime(header).timestamp() - time()
    return 0.0


def _retry_delay(error: Any) -> float | None:
    from google.rpc import error_details_pb2, status_pb2

    info = error_details_pb2.RetryInfo()
    status = status_pb2.Status.FromString(dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b""))
    if any(detail.Unpack(info) for detail in status.details):
        return float(info.retry_delay.ToNanoseconds() / 1e9)
    return None
