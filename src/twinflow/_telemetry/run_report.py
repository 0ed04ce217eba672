"""The metrics and log events of one run."""

from collections.abc import Sequence
from logging import ERROR, INFO, WARNING
from time import perf_counter
from typing import Any

from twinflow._core.call import Call
from twinflow._core.findings import Failure, Halt
from twinflow._core.graph import Graph
from twinflow._core.messages import Message, Request, Route, Verdict
from twinflow._core.observer import Recovery, StepObserver
from twinflow._core.usage import Counts
from twinflow._telemetry.application_log import log_failure
from twinflow._telemetry.logs import Log, session_log
from twinflow._telemetry.metrics import WorkflowMetrics, workflow_metrics
from twinflow._telemetry.payloads import Payloads, exception_fields
from twinflow._telemetry.privacy import private_executors
from twinflow._telemetry.settings import Settings

_RECOVERY_EVENTS: dict[Recovery, tuple[int, str]] = {
    "retry": (WARNING, "turn.retried"),
    "deadline": (INFO, "request.expired"),
    "resume": (INFO, "run.resumed"),
}


class RunReport:
    """Call it while the run's span is current, which gives the records its ids.

    It keeps nothing between calls, so a host whose run spans processes can make one in each.
    """

    def __init__(self, settings: Settings, graph: Graph, session_id: str, nested: bool = False) -> None:
        self._settings = settings
        self._graph = graph
        self._nested = nested
        self.metrics = None if settings.spans_only else workflow_metrics(graph.name)
        self._log = session_log(settings, graph, session_id)
        self._is_logged = self._log.takes(INFO)

    def steps(self, spans: StepObserver | None) -> StepObserver | None:
        """The observer of each message, or None if no signal has anything to say about one."""
        if spans is None and not self._is_logged and self.metrics is None:
            return None
        return _StepSignals(spans, self.metrics, self._log if self._is_logged else None, self._nested)

    def started(self, superstep: int) -> None:
        if self._is_logged:
            self._log.event(INFO, "run.started", superstep=superstep, nested=self._nested)

    def checkpoint_saved(self, checkpoint_id: str, seconds: float) -> None:
        if self.metrics is not None:
            self.metrics.checkpoint_saved(seconds)
        if self._is_logged:
            self._log.event(INFO, "checkpoint.saved", checkpoint_id=checkpoint_id, seconds=seconds)

    def recovered(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        if self.metrics is not None:
            self.metrics.recovered(kind, executor_id)
        self._log.event(*_RECOVERY_EVENTS[kind], executor_id=executor_id, detail=detail, nested=self._nested)

    def spent(self, executor_id: str, model: str, counts: Counts) -> bool:
        if self.metrics is not None:
            self.metrics.spent(executor_id, model, counts)
        return self.metrics is not None

    def halted(self, halt: Halt, seconds: float, checkpoint_id: str | None = None) -> None:
        if self.metrics is not None:
            self.metrics.halted(halt, seconds, self._nested)
        if halt.failure is not None and self._log.takes(ERROR):
            self._log_failure(halt.failure)
        if self._is_logged:
            self._log.event(
                INFO,
                "run.ended",
                outcome=halt.outcome,
                seconds=seconds,
                checkpoint_id=checkpoint_id,
                nested=self._nested,
            )

    def _log_failure(self, failure: Failure) -> None:
        is_shown = self._settings.options.enable_sensitive_data and failure.executor_id not in private_executors(
            self._graph
        )
        details = exception_fields(failure.error, Payloads(self._settings) if is_shown else None)
        self._log.event(ERROR, "run.failed", executor_id=failure.executor_id, **details, nested=self._nested)


def report_span_failure(error: Exception) -> None:
    log_failure("A span", type(error).__name__)


class _StepSignals:
    """It stands between the engine and the spans, which are a vendor's objects and may raise from any method."""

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
            try:
                self._spans.handling(call, value)
            except Exception as failure:
                report_span_failure(failure)
        if self._metrics is not None:
            self._began[call] = perf_counter()

    def handled(self, call: Call, result: Any, error: BaseException | None) -> None:
        if self._metrics is not None:
            self._metrics.handled(call, self._began.pop(call), error)
        if self._spans is not None:
            try:
                self._spans.handled(call, result, error)
            except Exception as failure:
                report_span_failure(failure)

    def sending(self, call: Call, message: Message) -> Any:
        try:
            return None if self._spans is None else self._spans.sending(call, message)
        except Exception as failure:
            report_span_failure(failure)
            return None

    def sent(self, call: Call, token: Any, error: BaseException | None) -> None:
        if self._spans is not None:
            self._spans.sent(call, token, error)

    def asked(self, call: Call, request: Request) -> None:
        if self._spans is not None:
            try:
                self._spans.asked(call, request)
            except Exception as failure:
                report_span_failure(failure)
        if self._log is not None:
            self._log.event(
                INFO, "request.asked", executor_id=request.executor_id, request_id=request.id, nested=self._nested
            )

    def routed(self, message: Message, route: Route, verdict: Verdict, released: Sequence[Message] = ()) -> None:
        if self._spans is not None:
            try:
                self._spans.routed(message, route, verdict, released)
            except Exception as failure:
                report_span_failure(failure)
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
