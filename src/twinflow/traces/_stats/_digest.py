"""All that the totals need of one session, as plain data that keeps no span alive."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from attrs import define, field, frozen

from twinflow.traces._explain._ending import busy_ns, path_of
from twinflow.traces._explain._timing import end_of
from twinflow.traces._facts._graph import RecordedGraph
from twinflow.traces._facts._model import Build, Run
from twinflow.traces._facts._outcomes import error_of
from twinflow.traces._spans._span import Span
from twinflow.traces._stats._traffic import Traffic, traffic_in
from twinflow.traces._status._states import Ending, Path, SessionStatus, Survey
from twinflow.traces._words import some


@frozen
class SessionStats:
    """One session, or one build that failed.

    `key` is what the page's address calls it: its first trace's id, with a number where a trace holds several.
    `started_ms` counts from the epoch. `duration_ms` leaves out the pauses between its runs, and of an
    unfinished session is only as long as its spans so far. `note` says where it failed, stalled or waits.
    """

    key: str
    workflow: str
    session_id: str | None
    outcome: Ending
    started_ms: float
    duration_ms: float
    spans: int
    tokens: int
    note: str


@frozen
class Outline:
    """What two builds of one workflow have in common. Their ids differ."""

    ends: str = field(eq=False)
    """Its first and last executor, in words. Which is last depends on the order in which it was built."""
    parts: frozenset[tuple[str, ...]]


class Fault(NamedTuple):
    executor: str | None
    error: str
    message: str


@define
class Usage:
    durations_ns: list[int] = field(factory=list)
    failures: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@define
class ScopeDigest:
    graph: RecordedGraph | None
    traffic: Traffic
    usage: dict[str, Usage]


@define(eq=False)
class Digest:
    session: SessionStats
    faults: list[Fault]
    scopes: dict[Path, ScopeDigest]
    outline: Outline | None = None


def digests(survey: Survey) -> Iterator[tuple[SessionStatus | Build, Digest]]:
    in_trace: Counter[str] = Counter()
    for owner, spans in survey.members.items():
        if owner is None:
            continue
        trace_id = (owner.session.runs[0].trace_id if isinstance(owner, SessionStatus) else None) or spans[0].trace_id
        in_trace[trace_id] += 1
        key = trace_id if in_trace[trace_id] == 1 else f"{trace_id}-{in_trace[trace_id]}"
        yield (
            owner,
            _of_session(key, owner, spans) if isinstance(owner, SessionStatus) else _of_build(key, owner, spans),
        )


def _of_build(key: str, build: Build, spans: list[Span]) -> Digest:
    span = build.span
    name, text = error_of(span)
    fault = Fault(None, f"{name or 'an error'}, while building", text)
    times = span.start_ns / 1e6, max(0, span.end_ns - span.start_ns) / 1e6
    return Digest(
        SessionStats(key, build.name or "unnamed", None, "failed", *times, len(spans), 0, _told(fault)), [fault], {}
    )


def _of_session(key: str, status: SessionStatus, spans: list[Span]) -> Digest:
    session, faults = status.session, []
    for run in session.runs:
        if failure := status.failure_of(run):
            executor = failure.executor and "/".join((*path_of(status, failure), failure.executor))
            faults.append(Fault(executor, failure.error_type or "an error", failure.text))
    first = session.runs[0]
    summary = SessionStats(
        key,
        _workflow_name(first),
        session.id,
        status.ending,
        (first.span.start_ns if first.span else min(span.start_ns for span in spans)) / 1e6,
        busy_ns(session) / 1e6,
        len(spans),
        sum([reply.input_tokens + reply.output_tokens for reply in status.replies]),
        _note(status, faults),
    )
    scopes = {
        scope.path: ScopeDigest(scope.graph, traffic_in(status, scope), defaultdict(Usage)) for scope in status.scopes
    }
    for scope in status.scopes:
        for executor, handlings in scope.handlings.items():
            usage = scopes[scope.path].usage[executor]
            usage.durations_ns = [max(0, end_of(h) - h.span.start_ns) for h in handlings if not status.listened(h)]
            usage.failures = sum(map(status.failed, handlings))
    for reply in status.replies:
        # An attempt that was replaced still spent its tokens, and its sub-workflow may have no scope.
        usage = scopes.get(reply.run.path, scopes[()]).usage[
            reply.handling.executor if reply.handling else reply.speaker
        ]
        usage.input_tokens += reply.input_tokens
        usage.output_tokens += reply.output_tokens
        if reply.handling is None:  # The agent stands in for an executor.
            usage.durations_ns.append(max(0, reply.span.end_ns - reply.span.start_ns))
            usage.failures += reply.failed
    return Digest(summary, faults, scopes, _outline(first.graph) if first.graph else None)


@lru_cache(maxsize=64)
def _outline(graph: RecordedGraph) -> Outline:
    last = next((name for name in reversed(list(graph.executors)) if name != graph.start), None)
    lines = ((source, target) for edge in graph.edges for source in edge.sources for target in edge.targets)
    inner = ((parent, "", *part) for parent, nested in graph.nested.items() for part in _outline(nested).parts)
    return Outline(f"{graph.start} to {last}" if last else graph.start, frozenset([(graph.start,), *lines, *inner]))


def _workflow_name(run: Run) -> str:
    if run.name:
        return run.name
    if run.graph:
        return f"unnamed ({_outline(run.graph).ends})"
    return f"unnamed (from {run.handlings[0].executor})" if run.handlings else "unnamed"


def _note(status: SessionStatus, faults: list[Fault]) -> str:
    if status.ending == "failed":
        return _told(faults[-1]) if faults else ""
    if status.ending == "stalled":
        for path, target in ((path, target) for path, joins in status.joins.items() for target in joins if target):
            return f"the join into {'/'.join((*path, target))} is stuck"
    if status.under_way:
        return f"got as far as {some(['/'.join((*path, executor)) for path, executor in status.under_way])}"
    for (path, executor), awaited in status.waits.items():
        state = "got no answer" if status.ending == "stalled" else f"awaits {awaited}"
        return f"{'/'.join((*path, executor))} {state}"
    return f"after a failed run: {_told(faults[-1])}" if faults else ""


def _told(fault: Fault) -> str:
    return ": ".join(filter(None, fault))
