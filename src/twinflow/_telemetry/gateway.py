"""The hosts' way into telemetry. While it is off, neither OpenTelemetry nor structlog is loaded."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from twinflow._core.call import Call
from twinflow._core.findings import Mishap
from twinflow._core.graph import Graph
from twinflow._core.observer import SessionObserver
from twinflow._telemetry.privacy import private_executors
from twinflow._telemetry.settings import settings_for

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


@cache
def _observers() -> ModuleType:
    from twinflow._telemetry import observer

    return observer


class Gateway:
    def __init__(self) -> None:
        self._hints: WeakKeyDictionary[Graph, set[tuple[str, str]]] = WeakKeyDictionary()

    def build(self, own_settings: object, make_graph: Callable[[], Graph]) -> Graph:
        settings = settings_for(own_settings)
        if settings is None or settings.options.disable_workflow_build:
            return make_graph()
        graph: Graph = _observers().observe_build(settings, make_graph)
        return graph

    def open_session(self, graph: Graph, session_id: str, nested: bool) -> SessionObserver | None:
        settings = settings_for(graph.settings)
        if settings is None:
            return None
        observer: SessionObserver = _observers().observe_session(settings, graph, session_id, nested)
        return observer

    def shows_sensitive_data(self, graph: Graph | None, executor_id: str | None) -> bool:
        """Whether it is on for the workflow and, if the executor is a sub-workflow, for that too."""
        settings = settings_for(None if graph is None else graph.settings)
        if settings is None or not settings.options.enable_sensitive_data:
            return False
        return graph is None or executor_id not in private_executors(graph)

    def warn(self, graph: Graph, session_id: str, mishap: Mishap) -> None:
        from twinflow._telemetry.logs import log_mishap

        log_mishap(graph, session_id, mishap)

    def hint(self, call: Call, event: str, detail: str) -> None:
        """Warn of a likely mistake, once for each executor of a built workflow."""
        executor_id = call.turn.executor_id
        given = self._hints.setdefault(call.stage.graph, set())
        if (event, executor_id) not in given:
            given.add((event, executor_id))
            self.handler_logger(call).warning(event, detail=detail)

    def handler_logger(self, call: Call) -> "FilteringBoundLogger":
        from twinflow._telemetry.logs import handler_logger

        return handler_logger(call.stage.graph, call.stage.session_id, call.turn.executor_id)


TELEMETRY = Gateway()
