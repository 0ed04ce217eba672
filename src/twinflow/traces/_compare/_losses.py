"""Signs that a trace holds only part of a session: it was exported in flight, or a span was lost on the way."""

from collections import defaultdict
from collections.abc import Iterator

from twinflow.traces._facts._model import Facts, Run, Session
from twinflow.traces._facts._vocabulary import operation_of
from twinflow.traces._values._payloads import request_id_in
from twinflow.traces._words import quoted

_DELIVERED = frozenset({"delivered"})


def cut_short(session: Session, trace: Facts, *, or_maybe: bool = True) -> str | None:
    """Why the session is not whole in its trace, if that shows.

    A .NET run also leaves messages unhandled after an exception or a join, unmarked. That counts only with `or_maybe`.
    """
    runs = list(session.all_runs())
    sign = next(_missing_relatives(session, runs, trace), None)
    if sign is None and "route" in trace.operations:
        sign = next(_missing_steps(session, runs, trace, or_maybe), None)
    return sign and f"its trace is cut short or has lost a span, as {sign}"


def _missing_relatives(session: Session, runs: list[Run], trace: Facts) -> Iterator[str]:
    """Spans that others name: as their parent, in a link, or as the request that they answer."""
    has_runs = not trace.operations.isdisjoint(("run", "session"))
    if has_runs and any(run.span is None and run.parent is None for run in runs):
        yield "one of its runs has no span"
    steps = [span for run in runs for span in run.step_spans]
    sends = [message.span for run in runs for message in run.messages if message.span]
    if any(map(trace.lacks_parent, steps + sends)):
        yield "a span's parent is missing"
    if any(_holds_stray(run, trace) for run in session.runs if trace.strays):
        yield "some of its spans have no parent"
    is_resumed = session.is_resumed
    for span in steps:
        for link in span.links:
            if link.key not in trace.spans and (link.trace_id == span.trace_id or not is_resumed):
                yield "a link leads to no span"
    if session.engine == "dotnet" and len(session.runs) > 1 and not is_resumed:
        ports = [h for run in session.runs for h in run.handlings if h.input and h.is_port]
        asked = {request_id_in(handling.output) for handling in ports if handling.trigger != "response"}
        for handling in ports:
            if handling.trigger == "response" and request_id_in(handling.input) not in asked:
                yield f"{quoted(handling.executor)} has no span for a request that was answered"


def _holds_stray(run: Run, trace: Facts) -> bool:
    """Where the run's own parent is missing too, the application's spans were left out, and the other is a sibling."""
    span = run.span
    parent = trace.spans.get(span.parent_key) if span and span.parent_key else None
    if parent and operation_of(parent) == "session":
        span = parent
    if span is None or trace.lacks_parent(span):
        return False
    strays = trace.strays.get(span.trace_id, ())
    own = [other.span for other in run.session.runs if other is not run]  # A sub-workflow's run may pass for one.
    inside = ((session, s) for session, s in strays if span.start_ns <= s.start_ns < span.end_ns)
    return any(session is not run.session or s in own for session, s in inside)


def _missing_steps(session: Session, runs: list[Run], trace: Facts, or_maybe: bool) -> Iterator[str]:
    """Spans that the engine always makes between others."""
    first = session.runs[0]
    if session.engine == "dotnet" and first.handlings and not any(routing.is_external for routing in first.routings):
        yield "its input has no span"
    for run in runs:
        carried = [m for m in run.messages if m.receivers] + [m for r in run.routings for m in r.released if m.span]
        yield from (f"no edge has a span for a message from {quoted(m.source)}" for m in carried if not m.routings)
        for handling in run.handlings if "send" in trace.operations and session.engine == "dotnet" else ():
            is_unexplained = handling.inputs_inferred and handling.inputs[0].span is None and not session.is_resumed
            if is_unexplained and not any(r.is_join and r.target == handling.executor for r in run.routings):
                yield f"no span gave {quoted(handling.executor)} its message"
    if any(run.outcome in ("failed", "cancelled") for run in runs):
        return
    for run in runs:
        yield from _unrouted(run)
    if "handle" in trace.operations and (or_maybe or not session.hides_failures):
        unhandled = _unhandled(runs, or_maybe)
        doubt = ", unless it refused that or the run failed first" * session.hides_failures
        yield from (f"{target} has no span for a message that it was given{doubt}" for target in unhandled)


def _unrouted(run: Run) -> Iterator[str]:
    """Each edge that leaves an executor has a span for each of its messages."""
    edges = run.graph.edges_from if run.graph else {}
    due: dict[str | None, int] = defaultdict(int)
    for message in run.messages:
        due[message.source] += len(edges.get(message.source or "", ()))
    for routing in run.routings:
        due[routing.source] -= not routing.is_external
    return (f"an edge has no span for a message from {quoted(source)}" for source, count in due.items() if count > 0)


def _unhandled(runs: list[Run], or_maybe: bool) -> Iterator[str]:
    routings = [routing for run in runs for routing in run.routings]
    # A .NET join drops what its target refuses, and its span need not say so.
    choosy = {routing.target for routing in routings if routing.refused}
    due: dict[str | None, int] = defaultdict(int)
    for routing in routings:
        if routing.verdicts != _DELIVERED:
            continue
        for target in routing.reached or (routing.target,):
            due[target] += (or_maybe and target not in choosy and len(routing.released)) or 1
        if not (routing.target or routing.is_join) and (sent := routing.message) and sent.span and not sent.receivers:
            yield f"the executor after {quoted(routing.source)}"
    for run in runs:
        for handling in run.handlings:
            due[handling.executor] -= len(handling.inputs) or 1
    yield from (quoted(target) for target, count in due.items() if target and count > 0)
