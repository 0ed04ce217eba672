"""Places runs whose own span, or whose parent's, has not come. That is usual live, since a span is sent as it ends."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

from twinflow.traces._facts._model import Run, Session
from twinflow.traces._facts._type_names import FLAT_HOST, bare
from twinflow.traces._facts._vocabulary import Reading
from twinflow.traces._spans._span import SpanKey

_LOOK_BACK = 50
"""How many unfinished runs of one trace are tried."""


def nest_orphans(runs: Mapping[Run, Reading], known: Container[SpanKey]) -> None:
    """Put a sub-workflow's run inside the unfinished run of its trace whose graph holds that sub-workflow."""
    unfinished: dict[str, list[Run]] = defaultdict(list)
    for run, reading in runs.items():
        parent, earlier = reading.span.parent_key, unfinished[reading.span.trace_id]
        if earlier and not run.outer and parent and parent not in known:
            homes = (
                (outer, executor)
                for outer in earlier[: -_LOOK_BACK - 1 : -1]
                for executor in _executors_holding(run, outer)
            )
            if home := next(homes, None):
                _nest(run, *home)
        if run.span is None:
            earlier.append(run)


def _executors_holding(run: Run, outer: Run) -> Iterator[str]:
    """The one executor of `outer` that can be at work on this run. A .NET definition holds no nested graphs."""
    if (graph := outer.graph) is None or run.graph is graph:
        return
    inner = run.workflow_id or (run.graph and run.graph.id)
    executors = [executor for executor, nested in graph.nested.items() if inner and nested.id == inner]
    if len(executors) != 1:
        given = Counter(t for r in outer.routings if r.verdicts == {"delivered"} for t in r.reached or [r.target or ""])
        busy = given - Counter(handling.executor for handling in outer.handlings)
        executors = [
            executor
            for executor in busy
            if executor in executors or (not graph.nested and _is_sub_workflow(graph.executors.get(executor)))
        ]
    if len(executors) == 1:
        yield executors[0]


def _is_sub_workflow(executor_type: str | None) -> bool:
    return bare(executor_type or "") in (FLAT_HOST, "WorkflowExecutor")


def _nest(run: Run, outer: Run, executor: str) -> None:
    run.outer = outer
    outer.nested.append(run)
    for moved in run.with_nested():
        moved.top, moved.path = outer.top, (*outer.path, executor, *moved.path)


def resumed_session(run: Run, sessions: Sequence[Session]) -> Session | None:
    """The session that an answer continues, where the run has no span yet to name it."""
    if run.span or not (executor := answered_executor(run)):
        return None
    for handling in run.handlings:
        if handling.asker and hasattr(handling.asker.run.top, "session"):
            return handling.asker.run.top.session
    asking = [s for s in sessions if run.build in (None, s.runs[-1].build) and _has_asked(s.runs[-1], executor)]
    in_trace = [session for session in asking if session.runs[-1].trace_id == run.trace_id]
    return next((found[0] for found in (in_trace, asking) if len(found) == 1), None)


def unnamed_session(run: Run, sessions: Sequence[Session]) -> Session | None:
    """The session that an answer continues, where the run that asked has lost the span that would name it."""
    if not (executor := answered_executor(run)):
        return None
    unnamed = (s for s in sessions if s.id is None and s.runs[-1].span is None and s.runs[-1].trace_id == run.trace_id)
    asking = [session for session in unnamed if _has_asked(session.runs[-1], executor)]
    return asking[0] if len(asking) == 1 else None


def answered_executor(run: Run) -> str | None:
    """Who the answer is for, if the run begins with one."""
    if run.handlings:
        return run.handlings[0].executor if run.handlings[0].trigger == "response" else None
    first = next((routing for routing in run.routings if routing.is_external), None)
    if first is None or first.target is None:
        return None
    return first.target if first.kinds == {"response"} or (run.graph and first.target != run.graph.start) else None


def _has_asked(run: Run, executor: str) -> bool:
    latest = next((handling for handling in reversed(run.handlings) if handling.executor == executor), None)
    return latest is not None and bool(latest.asked or (latest.is_port and latest.trigger != "response"))
