"""Log records: each goes once to the application's structlog or `logging` set-up, and once to OpenTelemetry.

No handler is added to the logger `twinflow`, and its level is not set. The first would silence the warnings of an
application that configures nothing, and the second would push our INFO records into its console.
"""

from __future__ import annotations

import logging
import re
import sys
from contextlib import suppress
from functools import cache
from logging import DEBUG, ERROR, INFO, WARNING
from types import ModuleType
from typing import TYPE_CHECKING, Any

from twinflow._core.findings import Loss, Mishap
from twinflow._core.graph import Graph
from twinflow._telemetry.settings import Settings, settings_for

if TYPE_CHECKING:
    from structlog.typing import EventDict, FilteringBoundLogger

Fields = dict[str, Any]

_LOGGER = logging.getLogger("twinflow")
_RECORD_ATTRIBUTES = frozenset([*vars(logging.makeLogRecord({})), "message", "asctime"])
_LEVELS = {"debug": DEBUG, "info": INFO, "warning": WARNING, "error": ERROR, "critical": logging.CRITICAL}
_METHODS = {level: method for method, level in _LEVELS.items()}
_is_bare = re.compile(r"[\w./:+-]+").fullmatch


class Log:
    """Where records go at this moment, and the fields that they all carry. `settings` is None with telemetry off."""

    __slots__ = ("_bound", "_exporter", "_settings", "_structlog")

    def __init__(self, settings: Settings | None, bound: Fields) -> None:
        self._settings = settings
        self._bound = bound
        self._exporter = None if settings is None or settings.spans_only else _opentelemetry().find_logger()
        structlog = sys.modules.get("structlog")
        # Another thread may be halfway through importing it.
        is_configured = getattr(structlog, "is_configured", bool)()
        self._structlog = structlog.get_logger("twinflow").bind() if structlog and is_configured else None

    def takes(self, level: int) -> bool:
        return self._exports(level) or self._shows(level)

    def event(self, level: int, name: str, **fields: Any) -> None:
        """One of the engine's own events."""
        self.write(level, name, {key: value for key, value in fields.items() if value is not None}, is_engines=True)

    def write(
        self, level: int, event: object, fields: Fields, *, is_engines: bool, error: BaseException | None = None
    ) -> None:
        # A broken filter, processor or provider must not fail the run, and there is nowhere left to report it.
        if is_shown := self._shows(level):
            with suppress(Exception):
                ids = {} if self._settings is None else _opentelemetry().current_ids()
                self._show(level, str(event), {**fields, **self._bound, **ids}, error)
        if self._settings is not None and self._exports(level):
            with suppress(Exception):
                if is_shown and self._is_bridged(level):
                    return
                if not is_engines:
                    event, fields = _opentelemetry().vetted(self._settings, event, fields, error)
                _opentelemetry().emit(self._exporter, level, event, {**fields, **self._bound}, is_named=is_engines)

    def _exports(self, level: int) -> bool:
        return self._exporter is not None and level >= (_LOGGER.level or INFO)

    def _shows(self, level: int) -> bool:
        if self._structlog is None:
            return _LOGGER.isEnabledFor(level)
        if level < _LOGGER.level:
            return False
        try:
            # Looked up on the class, because some of structlog's wrappers turn any attribute into a log call.
            return bool(type(self._structlog).is_enabled_for(self._structlog, level))
        except AttributeError:
            return True

    def _show(self, level: int, event: str, fields: Fields, error: BaseException | None) -> None:
        if self._structlog is not None:
            getattr(self._structlog, _METHODS[level])(event, **fields, **({"exc_info": error} if error else {}))
        else:
            extra = {key: value for key, value in fields.items() if key not in _RECORD_ATTRIBUTES}
            _LOGGER.log(level, _as_line(event, fields), exc_info=error, extra=extra | {"event": event})

    def _is_bridged(self, level: int) -> bool:
        """Whether a structlog processor or `logging` handler of the application takes the record to OpenTelemetry."""
        logger: Any = _LOGGER
        if self._structlog is not None:
            config = sys.modules["structlog"].get_config()
            if any(map(_is_bridge, config["processors"])):
                return True
            logger = config["logger_factory"]("twinflow")
        if not isinstance(logger, logging.Logger) or not logger.isEnabledFor(level):
            return False
        while logger is not None:
            if any(level >= handler.level and _is_bridge(handler) for handler in logger.handlers):
                return True
            logger = logger.parent if logger.propagate else None
        return False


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


def log_notice(event: str, detail: str) -> None:
    """A warning about telemetry itself."""
    Log(None, {}).event(WARNING, event, detail=detail)


@cache
def log_failure(culprit: str, error_type: str) -> None:
    """Once for each cause, since a broken provider would raise in every run."""
    log_notice("telemetry.failed", f"{culprit} raised {error_type}. The workflow goes on, but its telemetry has gaps.")


def handler_logger(graph: Graph, session_id: str, executor_id: str) -> FilteringBoundLogger:
    import structlog

    log = session_log(settings_for(graph.settings), graph, session_id)

    def deliver(_: object, method: str, fields: EventDict) -> EventDict:
        event, error = fields.pop("event", ""), _error_of(fields.pop("exc_info", None))
        log.write(_LEVELS[method], event, dict(fields), is_engines=False, error=error)
        raise structlog.DropEvent

    wrapper: Any = structlog.make_filtering_bound_logger(next(filter(log.takes, _METHODS), logging.CRITICAL))
    logger: FilteringBoundLogger = wrapper(
        None, [structlog.contextvars.merge_contextvars, deliver], {"executor_id": executor_id}
    )
    return logger


def _error_of(exc_info: Any) -> BaseException | None:
    if isinstance(exc_info, BaseException):
        return exc_info
    return exc_info[1] if isinstance(exc_info, tuple) else sys.exception() if exc_info else None


def _as_line(event: str, fields: Fields) -> str:
    """One line, whatever the text holds: `repr` escapes line breaks and terminal controls."""
    pairs = (f"{_word(key)}={_word(value)}" for key, value in fields.items())
    return " ".join([event if event.isprintable() else repr(event), *pairs])


def _word(value: object) -> str:
    return value if type(value) is str and _is_bare(value) else repr(value)


def _is_bridge(handler: object) -> bool:
    return any(base.__module__.startswith(("opentelemetry.", "logfire.")) for base in type(handler).__mro__)


@cache
def _opentelemetry() -> ModuleType:
    from twinflow._telemetry import log_export

    return log_export
