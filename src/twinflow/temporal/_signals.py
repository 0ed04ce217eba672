"""A worker's share of a run's telemetry.

A run's `trace` is made when it begins, and comes with each of its activities. It is None with telemetry off.
"""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import monotonic, time
from typing import Any, cast

from attrs import evolve
from opentelemetry import context
from opentelemetry.sdk.trace import Tracer
from opentelemetry.trace import NonRecordingSpan, SpanContext, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from twinflow._core.findings import Halt
from twinflow._core.graph import Edge, Graph
from twinflow._core.messages import Message, Request, Route
from twinflow._core.observer import Recovery, StepObserver
from twinflow._core.raised import revive_error
from twinflow._core.usage import Counts, TokenUsage, load_tally
from twinflow._core.wire import Json
from twinflow._telemetry.emitter import Emitter
from twinflow._telemetry.logs import log_mishap
from twinflow._telemetry.observer import RunReport, observe_steps
from twinflow._telemetry.run_report import report_span_failure
from twinflow._telemetry.run_spans import SessionSpans
from twinflow._telemetry.settings import Settings, settings_for
from twinflow.profiles import get_profile
from twinflow.temporal._backdating import BackdatingTracer, PinningTracer, sdk_tracer_behind
from twinflow.temporal._protocol import load_halt, load_mishap

_W3C = TraceContextTextMapPropagator()
_FLUSH_WAIT = 1.0


def carrier_of(source: context.Context | None = None) -> dict[str, str]:
    """The W3C headers of the current span, or of the span in `source`."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, source)
    return carrier


class _SpanElsewhere(NonRecordingSpan):
    def is_recording(self) -> bool:
        # A sub-workflow asks this of the span above it, to learn whether its run was sampled.
        return self.get_span_context().trace_flags.sampled


@contextmanager
def _under(carrier: dict[str, str], *, is_own: bool = False) -> Iterator[None]:
    above = get_current_span(_W3C.extract(carrier)).get_span_context()
    if is_own:
        # Some samplers, as Azure's does, decide anew below a remote parent, which would leave holes in the run.
        above = SpanContext(above.trace_id, above.span_id, False, above.trace_flags, above.trace_state)
    token = context.attach(set_span_in_context(_SpanElsewhere(above), context.Context()))
    try:
        yield
    finally:
        context.detach(token)


def _sdk_tracer(settings: Settings) -> Tracer | None:
    try:
        return sdk_tracer_behind(Emitter(settings).tracer)
    except Exception as error:
        report_span_failure(error)
        return None


class RunSignals:
    def __init__(self, graph: Graph, session_id: str, trace: Json | None) -> None:
        self._graph = graph
        self._session_id = session_id
        self._trace = trace
        self._settings = settings_for(graph.settings)
        if self._settings is not None and trace is not None:
            self._settings = evolve(self._settings, profile=get_profile(trace["profile"]))

    def begin(self, caller: dict[str, str], causes: list[str], step: int) -> Json | None:
        """The `trace` of the run that follows this one."""
        if self._settings is None:
            return None
        settings, tracer = self._pinning()
        opener, session_pins = (caller, {}) if self._trace is None else self._trace["session"]
        tracer.pins = dict(session_pins)
        with _under(opener):
            session = SessionSpans(settings, self._graph, self._session_id, False)
        session_pins, tracer.pins = tracer.pins, {}
        with _under(caller):
            run = session.run_started(causes)
            RunReport(self._settings, self._graph, self._session_id).started(step)
            run.halted(Halt("waiting"), None)
        session.closed()
        return {
            "profile": settings.profile.name,
            "under": carrier_of(run.context),
            "session": [opener, session_pins],
            "run": [caller, tracer.pins],
            "began_at": time(),
        }

    @contextmanager
    def steps(self, tracer: Any = None) -> Iterator[StepObserver | None]:
        """Makes the run's span the current one."""
        settings, trace = self._settings, self._trace
        with _under({} if trace is None else trace["under"], is_own=True):
            if settings is None or trace is None:
                yield None
            else:
                yield observe_steps(evolve(settings, tracer=tracer or settings.tracer), self._graph, self._session_id)

    def report(self, reports: list[Json]) -> None:
        """Emit what the session's `Reporter` gathered."""
        tracer = BackdatingTracer(self._settings and Emitter(self._settings).tracer)
        with self.steps(tracer) as observer:
            for report in reports:
                tracer.at = report["at"]
                if "mishap" in report:
                    log_mishap(self._graph, self._session_id, load_mishap(report["mishap"]))
                elif "recovery" in report:
                    self.recovered(*report["recovery"])
                elif observer is not None:
                    self._report_route(observer, report)

    def recovered(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        """Count and log it. The run's span gets its event from `end`."""
        if self._settings is not None:
            with _under({} if self._trace is None else self._trace["under"], is_own=True):
                RunReport(self._settings, self._graph, self._session_id).recovered(kind, executor_id, detail)

    def spent(self, executor_id: str, model: str, counts: Counts) -> bool:
        """Count the tokens. The run's span gets their sum from `end`."""
        if self._settings is None:
            return False
        return RunReport(self._settings, self._graph, self._session_id).spent(executor_id, model, counts)

    def _report_route(self, observer: StepObserver, report: Json) -> None:
        source, target, origin = report["message"]
        message = Message(None, source, target, [], origin)
        if report["answers"] is not None:
            request_id, asker, message.waited = report["answers"]
            message.answers = Request(request_id, asker, None, None, 0, 0.0)
        key = report["edge"]
        edge = self._graph.edges[key] if isinstance(key, int) else Edge(-1, key[0], (), (key[1],))
        verdict, targets, refused, error = report["route"]
        route = Route(edge, verdict, tuple(targets), tuple(refused), error and revive_error(error))
        observer.routed(message, route, verdict, [Message(None, None, None, [], each) for each in report["released"]])

    def end(self, ending: Json) -> None:
        """End the run, if one was in progress, and the session if this is its end."""
        trace = self._trace
        if self._settings is None or trace is None:
            return
        settings, tracer = self._pinning()
        (opener, tracer.pins), tracer.exports = trace["session"], ending["is_last"]
        with _under(opener):
            session = SessionSpans(settings, self._graph, self._session_id, False)
        if ending["had_run"]:
            (caller, tracer.pins), tracer.exports = trace["run"], True
            halt, seconds = load_halt(ending["halt"]), max(time() - trace["began_at"], 0.0)
            with _under(caller):
                run = session.run_started(ending["causes"])
                run.tokens = TokenUsage(load_tally(ending["halt"].get("usage", []))).details
                for recovery in ending.get("recoveries", ()):
                    run.recovered(*recovery)
                RunReport(self._settings, self._graph, self._session_id).halted(halt, seconds)
                run.halted(halt, None)
        session.closed()

    def _pinning(self) -> tuple[Settings, PinningTracer]:
        assert self._settings is not None
        settings, real = self._settings, _sdk_tracer(self._settings)
        tracer = PinningTracer(cast(Tracer, real))
        # Only the SDK's tracer can be told a span's id.
        options = settings.options if real is not None else evolve(settings.options, disable_workflow_run=True)
        return evolve(settings, options=options, tracer=cast(Tracer, tracer)), tracer


class Flusher:
    """Exports an activity's spans before the server hears of its end, so that they outlive a killed worker."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._thread = ThreadPoolExecutor(1, "twinflow-flush")
        self._latest: Future[None] | None = None
        self._is_behind = False

    async def flush(self) -> None:
        settings = settings_for(self._graph.settings)
        tracer = None if settings is None else _sdk_tracer(settings)
        if tracer is None:
            return
        # A flush that has yet to start will take our spans too.
        if self._latest is None or self._latest.running() or self._latest.done():
            self._latest = self._thread.submit(self._flush_now, tracer)
        # A slow or absent collector holds up one activity. The rest wait again once a flush has been quick.
        if (
            not self._is_behind
            and not (await asyncio.wait([asyncio.wrap_future(self._latest)], timeout=_FLUSH_WAIT))[0]
        ):
            self._is_behind = True

    def _flush_now(self, tracer: Tracer) -> None:
        began = monotonic()
        with suppress(Exception):  # Telemetry never changes what a workflow does.
            tracer.span_processor.force_flush()
        self._is_behind = monotonic() - began >= _FLUSH_WAIT

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
