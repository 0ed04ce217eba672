"""Shows log records through the application's own structlog or `logging` set-up.

No handler is added to the logger `twinflow`, and its level is not set. The first would silence the warnings of an
application that configures nothing, and the second would push our INFO records into its console.
"""

import logging
import re
import sys
from contextlib import suppress
from functools import cache
from logging import DEBUG, ERROR, INFO, WARNING
from typing import Any

Fields = dict[str, Any]
Record = tuple[str, Fields]

LOGGER = logging.getLogger("twinflow")
_RECORD_ATTRIBUTES = frozenset([*vars(logging.makeLogRecord({})), "message", "asctime"])
_STAYS = "_twinflow_stays_in_process"
LEVELS = {"debug": DEBUG, "info": INFO, "warning": WARNING, "error": ERROR, "critical": logging.CRITICAL}
METHODS = {level: method for method, level in LEVELS.items()}
_is_bare = re.compile(r"[\w./:+-]+").fullmatch


class ApplicationLog:
    """The application's structlog if it has configured that by now, and otherwise `logging`."""

    __slots__ = ("_structlog",)

    def __init__(self) -> None:
        structlog = sys.modules.get("structlog")
        # Another thread may be halfway through importing it.
        is_configured = getattr(structlog, "is_configured", bool)()
        self._structlog = structlog.get_logger("twinflow").bind() if structlog and is_configured else None

    def shows(self, level: int) -> bool:
        if self._structlog is None:
            return LOGGER.isEnabledFor(level)
        if level < LOGGER.level:
            return False
        try:
            # Looked up on the class, because some of structlog's wrappers turn any attribute into a log call.
            return bool(type(self._structlog).is_enabled_for(self._structlog, level))
        except AttributeError:
            return True

    def show(self, level: int, event: str, fields: Fields, error: BaseException | None) -> None:
        if self._structlog is not None:
            getattr(self._structlog, METHODS[level])(event, **fields, **({"exc_info": error} if error else {}))
        else:
            LOGGER.log(level, _as_line(event, fields), exc_info=error, extra=_as_extra(event, fields))

    def show_vetted(
        self, level: int, whole: Record, error: BaseException | None, vetted: Record, bridges: list[Any]
    ) -> None:
        """The bridges get only `vetted`. So do all of structlog's processors, since each feeds the next."""
        if self._structlog is not None:
            self.show(level, *vetted, None)
            return
        record = LOGGER.makeRecord(LOGGER.name, level, "", 0, _as_line(*vetted), (), None, extra=_as_extra(*vetted))
        for handler in bridges:
            handler.addFilter(_may_leave)
        LOGGER.log(level, _as_line(*whole), exc_info=error, extra=_as_extra(*whole) | {_STAYS: True})
        if LOGGER.filter(record):
            for handler in bridges:
                handler.handle(record)

    def bridges(self, level: int) -> list[Any]:
        """The application's structlog processors or `logging` handlers that take such a record to OpenTelemetry."""
        logger: Any = LOGGER
        found: list[Any] = []
        if self._structlog is not None:
            config = sys.modules["structlog"].get_config()
            found += filter(_is_bridge, config["processors"])
            logger = config["logger_factory"]("twinflow")
        if isinstance(logger, logging.Logger) and logger.isEnabledFor(level):
            while logger is not None:
                found += [handler for handler in logger.handlers if level >= handler.level and _is_bridge(handler)]
                logger = logger.parent if logger.propagate else None
        return found


def log_notice(event: str, detail: str) -> None:
    """A warning about telemetry itself."""
    log = ApplicationLog()
    if log.shows(WARNING):
        with suppress(Exception):  # A broken log handler must not fail the run.
            log.show(WARNING, event, {"detail": detail}, None)


@cache
def log_failure(culprit: str, error_type: str) -> None:
    """Once for each cause, since a broken provider would raise in every run."""
    log_notice("telemetry.failed", f"{culprit} raised {error_type}. The workflow goes on, but its telemetry has gaps.")


def _may_leave(record: logging.LogRecord) -> bool:
    return not hasattr(record, _STAYS)


def _as_extra(event: str, fields: Fields) -> Fields:
    return {key: value for key, value in fields.items() if key not in _RECORD_ATTRIBUTES} | {"event": event}


def _as_line(event: str, fields: Fields) -> str:
    """One line, whatever the text holds: `repr` escapes line breaks and terminal controls."""
    pairs = (f"{_word(key)}={_word(value)}" for key, value in fields.items())
    return " ".join([event if event.isprintable() else repr(event), *pairs])


def _word(value: object) -> str:
    return value if type(value) is str and _is_bare(value) else repr(value)


def _is_bridge(handler: object) -> bool:
    return any(base.__module__.startswith(("opentelemetry.", "logfire.")) for base in type(handler).__mro__)
