"""The OpenTelemetry side of a log record. It uses the logs API alone, so it works with any provider."""

import logging
from functools import lru_cache
from time import time_ns
from typing import Any

from opentelemetry import logs, trace
from opentelemetry.logs import Logger, LoggerProvider, NoOpLogger, SeverityNumber

from twinflow._telemetry.payloads import Payloads, exception_fields
from twinflow._telemetry.settings import Settings
from twinflow._telemetry.stand_ins import is_stand_in
from twinflow._version import __version__

_SEVERITIES = {
    logging.DEBUG: SeverityNumber.DEBUG,
    logging.INFO: SeverityNumber.INFO,
    logging.WARNING: SeverityNumber.WARN,
    logging.ERROR: SeverityNumber.ERROR,
    logging.CRITICAL: SeverityNumber.FATAL,
}


def find_logger() -> Logger | None:
    """None while the application has no logger provider."""
    return _logger_of(logs.get_logger_provider())


@lru_cache(maxsize=4)
def _logger_of(provider: LoggerProvider) -> Logger | None:
    logger = None if is_stand_in(provider) else provider.get_logger("twinflow", __version__)
    return None if isinstance(logger, NoOpLogger) else logger


def current_ids() -> dict[str, str]:
    span = trace.get_current_span().get_span_context()
    return {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"} if span.is_valid else {}


def vetted(
    settings: Settings, event: object, fields: dict[str, Any], error: BaseException | None
) -> tuple[str, dict[str, Any]]:
    """What a handler logged, fit to leave the process. The text of an exception counts as sensitive here too."""
    payloads = Payloads(settings)
    sensitive = payloads if settings.options.enable_sensitive_data else None
    vetted = {
        key: exception_fields(value, sensitive) if isinstance(value, BaseException) else payloads.field(key, value)
        for key, value in fields.items()
    }
    if isinstance(event, BaseException):  # As in `logger.exception(error)`.
        error, event = error or event, event if sensitive else type(event).__name__
    if error is not None:
        vetted |= exception_fields(error, sensitive)
    return payloads.text("log.event", str(event)), vetted


def emit(logger: Logger, level: int, event: str, fields: dict[str, Any], *, is_named: bool) -> None:
    """Only the engine's events are named: a handler's text may differ every time."""
    severity = _SEVERITIES[level]
    logger.emit(
        timestamp=time_ns(),
        severity_number=severity,
        severity_text=severity.name,
        body=event,
        attributes=fields,
        event_name=event if is_named else None,
    )
