"""Puts the signals together into the observers that a host calls. A signal that is off adds nothing to a step."""

from collections.abc import Sequence
from logging import ERROR, INFO
from time import perf_counter
from typing import Any

from twinflow._core.call import Call
from twinflow._core.findings import Halt
from twinflow._core.graph import Graph
from twinflow._core.messages import Message, Origin, Request, Route, Verdict
from twinflow._core.observer import RunObserver, SessionObserver, StepObserver
from twinflow._core.session import Session
from twinflow._telemetry.build_span import observe_build
from twinflow._telemetry.logs import Log, session_log
from twinflow._telemetry.metrics import WorkflowMetrics, workflow_metrics
from twinflow._telemetry.payloads import exception_fields
from twinflow._telemetry.run_spans import SessionSpans
from twinflow._telemetry.settings import Settings

__all__ = ["observe_build", "observe_session"]


def observe_session(settings: Settings, graph: Graph, session_id: str, nested: bool) -> SessionObserver:
    return _SessionSignals(settings, graph, session_id, nested)


class _SessionSignals:
    def __init__(self, settings: Settings, graph: Graph, session_id: str, nested: bool) -> None:
        self.settings = settings
        self.nested = nested
        self.spans = SessionSpans(settings, graph, session_id, nested)
        self.metrics = workflow_metrics(graph.name)

    def run_started(self, session: Session, causes: Sequence[Origin]) -> RunObserver:
        if self.metrics is not None and not self.nested:
            self.metrics.sessions[self] = session.requests
        return _RunSignals(self, session, causes)

    def closed(self) -> None:
        if self.metrics is not None:
            self.metrics.sessions.pop(self, None)
        self.spans.closed()


class _RunSignals:
    """Metrics and logs are made while the run's span is current, which gives them its ids."""

    def __init__(self, owner: _SessionSignals, session: Session, causes: Sequence[Origin]) -> None:
        self._owner = owner
        self._began = perf_counter()
        self._spans = owner.spans.run_started(causes)
        self._log = session_log(owner.settings, session.graph, session.id)
        self._is_logged = self._log.takes(INFO)
        self.steps: StepObserver | None = self._spans.steps
        if self._is_logged or owner.metrics is not None:
            self.steps = _StepSignals(self.steps, owner.metrics, self._log if self._is_logged else None, owner.nested)
        if self._is_logged:
            self._log.event(INFO, "run.started", superstep=session.step, nested=owner.nested)

    def checkpoint_saved(self, checkpoint_id: str, seconds: float) -> None:
        if self._owner.metrics is not None:
            self._owner.metrics.checkpoint_saved(seconds)
        if self._is_logged:
            self._log.event(INFO, "checkpoint.saved", checkpoint_id=checkpoint_id, seconds=seconds)

    def halted(self, halt: Halt, checkpoint_id: str | None) -> None:
        owner, seconds = self._owner, perf_counter() - self._began
        if owner.metrics is not None:
            owner.metrics.halted(halt, seconds, owner.nested)
        if halt.failure is not None and self._log.takes(ERROR):
            executor_id = halt.failure.executor_id
            payloads = None if executor_id in owner.spans.private else owner.spans.emitter.payloads
            details = exception_fields(halt.failure.error, payloads)
            self._log.event(ERROR, "run.failed", executor_id=executor_id, **details, nested=owner.nested)
        if self._is_logged:
            self._log.event(
                INFO,
                "run.ended",
                outcome=halt.outcome,
                seconds=seconds,
                checkpoint_id=checkpoint_id,
                nested=owner.nested,
            )
        self._spans.halted(halt, checkpoint_id)


class _StepSignals:
    def __init__(
        self, spans: StepObserver | None, metrics: WorkflowMetrics | None, log: Log | None, nested: bool
    ) -> None:
        self._spans = spans
        self._metrics = metrics
        self._log = log
        self._nested = nested
        self._began: dict[Call, float] = {}

    def handling(self, call: Call, value: Any) -> None:
        if self._spans is not None:
            self._spans.handling(call, value)
        if self._metrics is not None:
            self._began[call] = perf_counter()

    def handled(self, call: Call, result: Any, error: BaseException | None) -> None:
        if self._metrics is not None:
            self._metrics.handled(call, self._began.pop(call), error)
        if self._spans is not None:
            self._spans.handled(call, result, error)

    def sending(self, call: Call, message: Message) -> Any:
        return None if self._spans is None else self._spans.sending(call, message)

    def sent(self, call: Call, token: Any, error: BaseException | None) -> None:
        if self._spans is not None:
            self._spans.sent(call, token, error)

    def asked(self, call: Call, request: Request) -> None:
        if self._spans is not None:
            self._spans.asked(call, request)
        if self._log is not None:
            self._log.event(
                INFO, "request.asked", executor_id=request.executor_id, request_id=request.id, nested=self._nested
            )

    def routed(self, message: Message, route: Route, verdict: Verdict, released: Sequence[Message] = ()) -> None:
        if self._spans is not None:
            self._spans.routed(message, route, verdict, released)
        if self._metrics is not None:
            self._metrics.routed(verdict)
        if message.answers is not None:
            self._answered(message.answers, message.waited or 0.0)

    def _answered(self, request: Request, seconds: float) -> None:
        # A sub-workflow's request waits for a person only if its parent asks too, and is measured there.
        if self._metrics is not None and not self._nested:
            self._metrics.answered(request.executor_id, seconds)
        if self._log is not None:
            self._log.event(
                INFO,
                "request.answered",
                executor_id=request.executor_id,
                request_id=request.id,
                seconds=seconds,
                nested=self._nested,
            )
