"""Log records: each goes once to the application's structlog or `logging` set-up, and once to OpenTelemetry."""

from __future__ import annotations

import logging
import sys
from contextlib import suppress
from functools import cache
from logging import INFO, WARNING
from types import ModuleType
from typing import TYPE_CHECKING, Any

from twinflow._core.findings import Loss, Mishap
from twinflow._core.graph import Graph
from twinflow._telemetry.application_log import LEVELS, LOGGER, METHODS, ApplicationLog, Fields
from twinflow._telemetry.settings import Settings, settings_for

if TYPE_CHECKING:
    from structlog.typing import EventDict, FilteringBoundLogger


class Log:
    """Where records go at this moment, and the fields that they all carry. `settings` is None with telemetry off."""

    __slots__ = ("_application", "_bound", "_exporter", "_settings")

    def __init__(self, settings: Settings | None, bound: Fields) -> None:
        self._settings = settings
        self._bound = bound
        self._exporter = None if settings is None or settings.spans_only else _opentelemetry().find_logger()
        self._application = ApplicationLog()

    def takes(self, level: int) -> bool:
        return self._exports(level) or self._application.shows(level)

    def event(self, level: int, name: str, **fields: Any) -> None:
        """One of the engine's own events."""
        self.write(level, name, {key: value for key, value in fields.items() if value is not None}, is_engines=True)

    def write(
        self, level: int, event: object, fields: Fields, *, is_engines: bool, error: BaseException | None = None
    ) -> None:
        # A broken filter, processor or provider must not fail the run, and there is nowhere left to report it.
        settings, bridges = self._settings, []
        if self._application.shows(level):
            with suppress(Exception):
                carried = self._bound
                if settings is not None:
                    carried, bridges = carried | _opentelemetry().current_ids(), self._application.bridges(level)
                whole = str(event), fields | carried
                if bridges and not is_engines and _withholds(settings):
                    text, vetted = _opentelemetry().vetted(settings, event, fields, error)
                    self._application.show_vetted(level, whole, error, (text, vetted | carried), bridges)
                else:
                    self._application.show(level, *whole, error)
        if not bridges and self._exports(level):
            with suppress(Exception):
                if not is_engines:
                    event, fields = _opentelemetry().vetted(settings, event, fields, error)
                _opentelemetry().emit(self._exporter, level, event, fields | self._bound, is_named=is_engines)

    def _exports(self, level: int) -> bool:
        return self._exporter is not None and level >= (LOGGER.level or INFO)


def _withholds(settings: Settings | None) -> bool:
    return settings is not None and (settings.options.redact is not None or not settings.options.enable_sensitive_data)


def session_log(settings: Settings | None, graph: Graph, session_id: str) -> Log:
    return Log(
        settings, {"workflow": graph.name, "session_id": session_id} if graph.name else {"session_id": session_id}
    )


def log_mishap(graph: Graph, session_id: str, mishap: Mishap) -> None:
    log = session_log(settings_for(graph.settings), graph, session_id)
    if isinstance(mishap, Loss):
        log.event(
            WARNING,
            "message.lost",
            detail=str(mishap),
            executor_id=mishap.source,
            message_type=mishap.message_type,
            reason=mishap.reason,
            target=mishap.target,
        )
    else:
        log.event(WARNING, "join.stalled", detail=str(mishap), executor_id=mishap.target, missing=list(mishap.missing))


def handler_logger(graph: Graph, session_id: str, executor_id: str) -> FilteringBoundLogger:
    import structlog

    log = session_log(settings_for(graph.settings), graph, session_id)

    def deliver(_: object, method: str, fields: EventDict) -> EventDict:
        event, error = fields.pop("event", ""), _error_of(fields.pop("exc_info", None))
        log.write(LEVELS[method], event, dict(fields), is_engines=False, error=error)
        raise structlog.DropEvent

    wrapper: Any = structlog.make_filtering_bound_logger(next(filter(log.takes, METHODS), logging.CRITICAL))
    logger: FilteringBoundLogger = wrapper(
        None, [structlog.contextvars.merge_contextvars, deliver], {"executor_id": executor_id}
    )
    return logger


def _error_of(exc_info: Any) -> BaseException | None:
    if isinstance(exc_info, BaseException):
        return exc_info
    return exc_info[1] if isinstance(exc_info, tuple) else sys.exception() if exc_info else None


@cache
def _opentelemetry() -> ModuleType:
    from twinflow._telemetry import log_export

    return log_export
