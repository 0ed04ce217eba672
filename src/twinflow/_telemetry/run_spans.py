"""The spans of a session and of its runs."""

from __future__ import annotations

import atexit
from collections.abc import Sequence
from typing import Protocol

from opentelemetry import context, trace
from opentelemetry.trace import Span, Tracer

from twinflow._core.findings import Halt
from twinflow._core.graph import Graph
from twinflow._core.messages import Origin
from twinflow._core.observer import Recovery
from twinflow._core.usage import Counts
from twinflow._telemetry.build_span import workflow_facts
from twinflow._telemetry.emitter import Emitter
from twinflow._telemetry.origins import link_to
from twinflow._telemetry.privacy import private_executors
from twinflow._telemetry.process import after_fork, notice_fork
from twinflow._telemetry.settings import Settings
from twinflow._telemetry.spelling import FactValues, Speller
from twinflow._telemetry.step_spans import StepSpans


class Unfinished(Protocol):
    def abandon(self) -> None: ...


UNFINISHED: dict[Unfinished, bool] = {}
"""In the order of their starts."""
_latest_tracer: Tracer | None = None


def end_unfinished() -> None:
    """End the runs and sessions that the process is leaving unfinished, innermost first."""
    notice_fork()
    for each in reversed(list(UNFINISHED)):
        each.abandon()


after_fork(UNFINISHED.clear)  # They are the parent's to end.


def _keep_open(spans: SessionSpans | RunSpans, tracer: Tracer) -> None:
    global _latest_tracer
    UNFINISHED[spans] = True
    if tracer is not _latest_tracer:
        # Exit hooks run last to first, and ours must come before the shutdown of this tracer's provider.
        _latest_tracer = tracer
        atexit.unregister(end_unfinished)
        atexit.register(end_unfinished)


def _finish(emitter: Emitter, span: Span, speller: Speller, *, completed: bool) -> None:
    events = speller.shape.events
    if events is not None and (completed or events.completed_after_error):
        emitter.event(span, events.completed)
    emitter.end(span)


def note_recovery(emitter: Emitter, span: Span, kind: Recovery, executor_id: str | None, detail: str) -> None:
    events = emitter.spellers["run"].shape.events
    if events is not None and events.recovered is not None and emitter.is_recording(span):
        executor_id = executor_id and emitter.ids.get(executor_id, executor_id)
        attributes = {"twinflow.recovery.kind": kind, "twinflow.recovery.detail": detail, "executor.id": executor_id}
        emitter.event(span, events.recovered, {key: value for key, value in attributes.items() if value is not None})


class SessionSpans:
    def __init__(self, settings: Settings, graph: Graph, session_id: str, nested: bool) -> None:
        emitter = self.emitter = Emitter(settings).describing(graph)
        self.graph = graph
        self.nested = nested
        self.private = private_executors(graph) if emitter.payloads is not None else frozenset()
        self.has_spans = not settings.options.disable_workflow_run and (
            not nested or emitter.profile.traces_nested_runs
        )
        self.facts: FactValues = {**workflow_facts(graph), "session_id": session_id}
        self.span: Span | None = None
        self._failed = False
        if self.has_spans and (speller := emitter.spellers.get("session")) is not None:
            self.span = _start(emitter, speller, self.facts, None, ())
            if emitter.is_recording(self.span):
                _keep_open(self, emitter.tracer)

    def run_started(self, causes: Sequence[Origin]) -> RunSpans:
        return RunSpans(self, causes)

    def mark_failed(self, error: Exception, *, private: bool) -> None:
        if self.span is not None:
            self._failed = True
            self.emitter.mark_failed(self.span, self.emitter.spellers["session"], error, private=private)

    def closed(self) -> None:
        span, self.span = self.span, None
        if span is not None and UNFINISHED.pop(self, False):
            _finish(self.emitter, span, self.emitter.spellers["session"], completed=not self._failed)

    abandon = closed


def _start(
    emitter: Emitter, speller: Speller, facts: FactValues, parent: context.Context | None, causes: Sequence[Origin]
) -> Span:
    links = [each for each in {str(origin): link_to(origin) for origin in causes}.values() if each.context.is_valid]
    span = emitter.start(speller, facts, parent, links)
    if speller.shape.events is not None:
        emitter.event(span, speller.shape.events.started)
    return span


class RunSpans:
    """Its span is current from its start to `halted`, which must be called in the same context."""

    def __init__(self, session: SessionSpans, causes: Sequence[Origin]) -> None:
        self._session = session
        emitter = session.emitter
        self.context = context.get_current()
        self._span: Span | None = None
        self._token = None
        self.tokens: Counts = {}
        if session.has_spans:
            if session.span is not None:
                self.context = trace.set_span_in_context(session.span, self.context)
            if session.span is None or emitter.is_recording(session.span):
                self._span = _start(emitter, emitter.spellers["run"], session.facts, self.context, causes)
                self.context = trace.set_span_in_context(self._span, self.context)
        above = trace.get_current_span(self.context)
        unsampled = not emitter.is_recording(above) and (
            session.has_spans or (session.nested and above.get_span_context().is_valid)
        )
        self.steps = None if unsampled else StepSpans(emitter, session.graph, self.context, session.private)
        if not unsampled:
            _keep_open(self, emitter.tracer)
        if session.has_spans:
            self._token = context.attach(self.context)

    def recovered(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        """A nested run that has no span of its own puts the event on the span of its executor."""
        session = self._session
        if self._span is not None or (session.nested and not session.has_spans):
            note_recovery(session.emitter, trace.get_current_span(self.context), kind, executor_id, detail)

    def halted(self, halt: Halt, checkpoint_id: str | None) -> None:
        if self._token is not None:
            context.detach(self._token)
        self._end(halt, checkpoint_id)

    def abandon(self) -> None:
        if self.steps is not None:
            self.steps.abandon()
        self._end(Halt("cancelled"), None)

    def _end(self, halt: Halt, checkpoint_id: str | None) -> None:
        session, span = self._session, self._span
        if not UNFINISHED.pop(self, False) or span is None:
            return
        emitter, speller = session.emitter, session.emitter.spellers["run"]
        waits = [(stall.target, source) for stall in halt.stalls for source in stall.missing]
        facts: FactValues = {
            "outcome": halt.outcome,
            "checkpoint_id": checkpoint_id,
            "stalled_joins": tuple(join for join, _ in waits) if waits else None,
            "stalled_sources": tuple(source for _, source in waits) if waits else None,
            "input_tokens": self.tokens.get("input_token_count"),
            "output_tokens": self.tokens.get("output_token_count"),
        }
        emitter.add(span, speller, facts)
        if halt.failure is not None:
            private = halt.failure.executor_id in session.private
            emitter.mark_failed(span, speller, halt.failure.error, private=private)
            session.mark_failed(halt.failure.error, private=private)
        _finish(emitter, span, speller, completed=halt.outcome not in ("failed", "cancelled"))
