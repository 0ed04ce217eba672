"""The OpenTelemetry side of a log record. It uses the logs API alone, so it works with any provider."""

import logging
from time import time_ns
from typing import Any

from opentelemetry import trace

from twinflow._telemetry.application_log import log_failure
from twinflow._telemetry.payloads import Payloads, exception_fields
from twinflow._telemetry.providers import QuickProvider, is_stand_in, logs_module, once_per_provider
from twinflow._telemetry.settings import Settings
from twinflow._version import __version__

logs = logs_module("opentelemetry.{_}logs")

_SEVERITIES = {
    logging.DEBUG: "DEBUG",
    logging.INFO: "INFO",
    logging.WARNING: "WARN",
    logging.ERROR: "ERROR",
    logging.CRITICAL: "FATAL",
}
_NUMBERS = {level: logs.SeverityNumber[name] for level, name in _SEVERITIES.items()}


def find_logger() -> Any:
    """None while the application has no logger provider."""
    return _logger_of(logs.get_logger_provider())


@once_per_provider
def _logger_of(provider: Any) -> Any:
    if is_stand_in(provider):
        return None
    try:
        logger = (provider.quick if isinstance(provider, QuickProvider) else provider.get_logger)(
            "twinflow", __version__
        )
    except Exception as error:
        log_failure("The logger provider", type(error).__name__)
        return None
    return None if isinstance(logger, logs.NoOpLogger) else logger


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


def emit(logger: Any, level: int, event: str, fields: dict[str, Any], *, is_named: bool) -> None:
    """Only the engine's events are named: a handler's text may differ every time."""
    try:
        logger.emit(
            timestamp=time_ns(),
            severity_number=_NUMBERS[level],
            severity_text=_SEVERITIES[level],
            body=event,
            attributes=fields,
            event_name=event if is_named else None,
        )
    except Exception as error:
        log_failure("The logger provider", type(error).__name__)
