"""Reads the replies that the SDK's OTLP exporters throw away.

They report success for a reply that rejects records, for a redirect that they do not follow, and for any web page.
They have no public way to the reply, so this is the one place that reaches inside them.
"""

import re
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from twinflow.observability._queue import RejectedError

_WEB_PAGE = re.compile(rb"\s*<(!doctype )?html", re.IGNORECASE)


class CheckedExporter:
    """An OTLP exporter of any signal, whose `export` raises `RejectedError` if the receiver rejected records."""

    def __init__(self, exporter: Any, transport: str) -> None:
        self._exporter = exporter
        self._rejections: list[Any] = []
        # An SDK with other insides must still export, even if unchecked.
        with suppress(AttributeError):
            self._watch_grpc() if transport == "grpc" else self._watch_http()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._exporter, name)

    def export(self, batch: Any) -> Any:
        self._rejections.clear()
        result = self._exporter.export(batch)
        if self._rejections:
            count = sum(rejection.rejected_spans for rejection in self._rejections)
            raise RejectedError(count, self._rejections[-1].error_message)
        return result

    def _read(self, body: bytes) -> None:
        # The replies of all three signals are the same on the wire. Some receivers answer in JSON or plain text.
        with suppress(DecodeError):
            rejection = ExportTraceServiceResponse.FromString(body).partial_success
            if rejection.rejected_spans > 0:
                self._rejections.append(rejection)

    def _watch_http(self) -> None:
        transport = self._exporter._client._transport
        request = transport.request

        def request_and_read(*arguments: Any, **keywords: Any) -> Any:
            reply = request(*arguments, **keywords)
            status = reply.status_code or 0
            # The exporter logs what is raised here, and fails the batch.
            if 300 <= status < 400:
                raise ConnectionError(f"the endpoint redirects ({status}). Give the URL that it leads to")
            if 200 <= status < 300:
                if _WEB_PAGE.match(reply.content()):
                    raise ConnectionError("the endpoint answers with a web page. Give the back end's OTLP endpoint")
                self._read(reply.content())
            return reply

        transport.request = request_and_read

    def _watch_grpc(self) -> None:
        create_stub = self._exporter._stub

        def watched(stub: Any) -> Any:
            export = stub.Export
            stub.Export = lambda **keywords: self._read(export(**keywords).SerializeToString())
            return stub

        watched(self._exporter._client)
        self._exporter._stub = lambda channel: watched(create_stub(channel))  # It makes a new stub to reconnect.
