"""Log events, through structlog over the standard logger `twinflow`."""

import logging
from typing import Any

import structlog

from twinflow._core.findings import Loss, Mishap
from twinflow._core.graph import Graph

_LOG = structlog.wrap_logger(logging.getLogger("twinflow"), processors=[structlog.processors.LogfmtRenderer()])


def log_mishap(graph: Graph, session_id: str, mishap: Mishap) -> None:
    event = "message.lost" if isinstance(mishap, Loss) else "join.stalled"
    _LOG.warning(event, detail=str(mishap), workflow=graph.name, session_id=session_id)


def log_notice(event: str, detail: str) -> None:
    """A warning about telemetry itself."""
    _LOG.warning(event, detail=detail)


def handler_logger(graph: Graph, session_id: str, executor_id: str) -> Any:
    return _LOG.bind(workflow=graph.name, session_id=session_id, executor_id=executor_id)
