"""Log records that go straight to bytes, for a provider whose every destination is our own OTLP sender."""

import os
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import get_current_span

from twinflow._telemetry.providers import QuickProvider, logs_module
from twinflow.observability._encoding import encode_log
from twinflow.observability._queue import ExportQueue

if TYPE_CHECKING:
    from opentelemetry import logs
    from opentelemetry.sdk import logs as sdk_logs
else:
    logs, sdk_logs = logs_module("opentelemetry.{_}logs"), logs_module("opentelemetry.sdk.{_}logs")

_MAX_ATTRIBUTES = 128
_LIMITS = (
    "OTEL_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_LOGRECORD_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_LOGRECORD_ATTRIBUTE_VALUE_LENGTH_LIMIT",
)


class QuickLoggerProvider(sdk_logs.LoggerProvider, QuickProvider):
    """Its own loggers are the SDK's. `queues` is None if there is a processor or a limit that needs SDK records."""

    def __init__(self, resource: Resource) -> None:
        self.queues: list[ExportQueue[Any]] | None = None if any(map(os.environ.get, _LIMITS)) else []
        super().__init__(resource, shutdown_on_exit=False)

    def add_log_record_processor(self, log_record_processor: "sdk_logs.LogRecordProcessor") -> None:
        self.queues = None
        super().add_log_record_processor(log_record_processor)

    def add_otlp(self, processor: "sdk_logs.LogRecordProcessor", queue: ExportQueue[Any]) -> None:
        super().add_log_record_processor(processor)
        if self.queues is not None:
            self.queues.append(queue)

    def quick(self, name: str, version: str | None) -> "QuickLogger":
        return QuickLogger(self, InstrumentationScope(name, version))


class QuickLogger:
    """For the engine alone, whose every record has a text for its body."""

    def __init__(self, provider: QuickLoggerProvider, scope: InstrumentationScope) -> None:
        self._provider = provider
        self._scope = scope
        self._logger = provider.get_logger(scope.name, scope.version)

    def emit(
        self,
        *,
        timestamp: int,
        severity_number: Any,
        severity_text: str,
        body: str,
        attributes: dict[str, Any],
        event_name: str | None,
    ) -> None:
        queues = self._provider.queues
        if queues is not None and len(attributes) <= _MAX_ATTRIBUTES:
            context = get_current_span().get_span_context()
            try:
                record = encode_log(severity_number, body, event_name, timestamp, context, attributes)
            except (KeyError, TypeError, ValueError):
                pass  # A value that only the SDK can encode.
            else:
                for queue in queues:
                    queue.put((self, record), len(record))
                return
        self._logger.emit(
            timestamp=timestamp,
            severity_number=severity_number,
            severity_text=severity_text,
            body=body,
            attributes=attributes,
            event_name=event_name,
        )

    def blank(self) -> "sdk_logs.ReadableLogRecord":
        record = logs.LogRecord(context=Context(), body="", severity_number=logs.SeverityNumber.INFO)
        return sdk_logs.ReadableLogRecord(record, self._provider.resource, self._scope)
