"""Signs that a trace holds only part of a session: it was exported in flight, or a span was lost on the way."""

from collections import Counter
from collections.abc import Iterator, Set

from twinflow.traces._facts._model import Run, Session
from twinflow.traces._words import quoted


def cut_short(session: Session, operations: Set[str]) -> str | None:
    """Why the session's trace is not whole, if that shows. `operations` are the kinds of span that the trace has."""
    sign = next(_signs(session, operations), None)
    return sign and f"its trace is cut short or has lost a span, as {sign}"


def lacks_run_span(session: Session, operations: Set[str]) -> bool:
    return "run" in operations and any(run.span is None for run in session.runs)


def _signs(session: Session, operations: Set[str]) -> Iterator[str]:
    if lacks_run_span(session, operations):
        yield "one of its runs has no span"
    runs = list(session.all_runs())
    for run in runs:
        if run.has_orphans:
            yield "a span's parent is missing"
        for handling in run.handlings if "send" in operations else ():
            is_linked = handling.span.links and not handling.inputs_inferred
            if is_linked and any(message.span is None and message.sender is None for message in handling.inputs):
                yield f"{quoted(handling.executor)} ran on a message that has no span"
        for routing in run.routings if "send" in operations else ():
            if routing.span.links and routing.message is None and not (routing.is_external or routing.is_join):
                yield "an edge routed a message that has no span"
    if "route" not in operations or any(run.outcome in ("failed", "cancelled") for run in runs):
        return
    first = session.runs[0]
    if session.engine == "dotnet" and first.handlings and not any(routing.is_external for routing in first.routings):
        yield "its input has no span"
    for run in runs:
        yield from _unrouted(run)
    if "handle" in operations:
        # Real .NET leaves messages unhandled after an exception too, and marks none.
        doubt = ", unless the run failed just before" * session.hides_failures
        yield from (f"{target} has no span for a message that it was given{doubt}" for target in _unhandled(runs))


def _unrouted(run: Run) -> Iterator[str]:
    """Each edge that leaves an executor has a span for each of its messages."""
    if run.graph is None:
        unrouted = (message.source for message in run.messages if message.receivers and not message.routings)
        yield from (f"no edge has a span for a message from {quoted(source)}" for source in unrouted)
        return
    routed = Counter(routing.source for routing in run.routings if not routing.is_external)
    for source, count in Counter(message.source for message in run.messages).items():
        if routed[source] < count * len(run.graph.edges_from.get(source or "", ())):
            yield f"an edge has no span for a message from {quoted(source)}"


def _unhandled(runs: list[Run]) -> Iterator[str]:
    delivered = [routing for run in runs for routing in run.routings if routing.verdicts == {"delivered"}]
    given = Counter(t for r in delivered for t in r.reached or [r.target] if t for _ in range(len(r.released) or 1))
    handled = Counter(h.executor for run in runs for h in run.handlings for _ in range(len(h.inputs) or 1))
    yield from map(quoted, given - handled)
    for routing in delivered:
        if not (routing.target or routing.is_join) and (sent := routing.message) and sent.span and not sent.receivers:
            yield f"the executor after {quoted(routing.source)}"
