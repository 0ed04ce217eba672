"""Puts the signals together into the observers that a host calls."""

from collections.abc import Sequence

from twinflow._core.findings import Halt
from twinflow._core.graph import Graph
from twinflow._core.messages import Origin
from twinflow._core.observer import RunObserver, SessionObserver
from twinflow._core.session import Session
from twinflow._telemetry.build_span import observe_build
from twinflow._telemetry.run_spans import RunSpans, SessionSpans
from twinflow._telemetry.settings import Settings

__all__ = ["observe_build", "observe_session"]


def observe_session(settings: Settings, graph: Graph, session_id: str, nested: bool) -> SessionObserver:
    return _SessionSignals(SessionSpans(settings, graph, session_id, nested))


class _SessionSignals:
    def __init__(self, spans: SessionSpans) -> None:
        self._spans = spans

    def run_started(self, session: Session, causes: Sequence[Origin]) -> RunObserver:
        return _RunSignals(self._spans.run_started(causes))

    def closed(self) -> None:
        self._spans.closed()


class _RunSignals:
    def __init__(self, spans: RunSpans) -> None:
        self._spans = spans
        self.steps = spans.steps

    def checkpoint_saved(self, checkpoint_id: str, seconds: float) -> None: ...

    def halted(self, halt: Halt, checkpoint_id: str | None) -> None:
        self._spans.halted(halt, checkpoint_id)
