"""Puts the signals together into the observers that a host calls. A signal that is off adds nothing to a step."""

from collections.abc import Sequence
from time import perf_counter

from opentelemetry import context, trace

from twinflow._core.findings import Halt
from twinflow._core.graph import Graph
from twinflow._core.messages import Origin
from twinflow._core.observer import Recovery, RunObserver, SessionObserver, StepObserver
from twinflow._core.session import Session
from twinflow._core.usage import Counts, summed
from twinflow._telemetry.build_span import observe_build
from twinflow._telemetry.emitter import Emitter
from twinflow._telemetry.metrics import WorkflowMetrics
from twinflow._telemetry.privacy import private_executors
from twinflow._telemetry.process import before_recording
from twinflow._telemetry.run_report import RunReport, report_span_failure
from twinflow._telemetry.run_spans import UNFINISHED, RunSpans, SessionSpans
from twinflow._telemetry.settings import Settings
from twinflow._telemetry.step_spans import StepSpans

__all__ = ["RunReport", "observe_build", "observe_session", "observe_steps"]


def observe_session(settings: Settings, graph: Graph, session_id: str, nested: bool) -> SessionObserver:
    return _SessionSignals(settings, graph, session_id, nested)


def observe_steps(settings: Settings, graph: Graph, session_id: str) -> StepObserver | None:
    """The signals of each message alone, below the current span, for a host that plays turns apart from their run."""
    above, spans = trace.get_current_span().get_span_context(), None
    if above.trace_flags.sampled or not above.is_valid:
        private = private_executors(graph) if settings.options.enable_sensitive_data else frozenset()
        spans = StepSpans(Emitter(settings).describing(graph), graph, context.get_current(), private)
    return RunReport(settings, graph, session_id).steps(spans)


class _SessionSignals:
    def __init__(self, settings: Settings, graph: Graph, session_id: str, nested: bool) -> None:
        self._settings = settings
        self._nested = nested
        self._spans = SessionSpans(settings, graph, session_id, nested)
        self._counted_in: WorkflowMetrics | None = None

    def run_started(self, session: Session, causes: Sequence[Origin]) -> RunObserver:
        before_recording()
        # The span comes first: under `twinflow run`, starting it is what installs the other providers.
        try:
            spans = self._spans.run_started(causes)
        except Exception as error:
            report_span_failure(error)
            spans = None
        report = RunReport(self._settings, session.graph, session.id, self._nested)
        if report.metrics is not None and not self._nested:
            self._counted_in = report.metrics
            report.metrics.sessions[self] = session.requests
        run = _RunSignals(spans, report)
        report.started(session.step)
        return run

    def closed(self) -> None:
        if self._counted_in is not None:
            self._counted_in.sessions.pop(self, None)
        self._spans.closed()


class _RunSignals:
    def __init__(self, spans: RunSpans | None, report: RunReport) -> None:
        self._spans = spans
        self._report = report
        self._began = perf_counter()
        self.steps = report.steps(None if spans is None else spans.steps)
        UNFINISHED[self] = True

    def checkpoint_saved(self, checkpoint_id: str, seconds: float) -> None:
        self._report.checkpoint_saved(checkpoint_id, seconds)

    def recovered(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        self._report.recovered(kind, executor_id, detail)
        if self._spans is not None:
            self._spans.recovered(kind, executor_id, detail)

    def spent(self, executor_id: str, model: str, counts: Counts, *, is_measured: bool) -> bool:
        if self._spans is not None:
            self._spans.tokens = summed(self._spans.tokens, counts)
        return is_measured or self._report.spent(executor_id, model, counts)

    def halted(self, halt: Halt, checkpoint_id: str | None) -> None:
        if UNFINISHED.pop(self, False):
            self._report.halted(halt, perf_counter() - self._began, checkpoint_id)
        if self._spans is not None:
            self._spans.halted(halt, checkpoint_id)

    def abandon(self) -> None:
        """Count and log it as cancelled. Its spans, which began earlier, are abandoned next."""
        if UNFINISHED.pop(self, False):
            token = context.attach(context.Context() if self._spans is None else self._spans.context)
            self._report.halted(Halt("cancelled"), perf_counter() - self._began)
            context.detach(token)
