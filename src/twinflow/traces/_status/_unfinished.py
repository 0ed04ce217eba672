"""Where a run that has not ended is at work. A span is exported only when it ends, so this is read from the gaps."""

from collections.abc import Container, Iterator, Mapping, Sequence

from twinflow.traces._facts._causes import sent_in
from twinflow.traces._facts._model import Handling, Routing, Run
from twinflow.traces._spans._span import SpanKey
from twinflow.traces._status._routes import targets_of
from twinflow.traces._status._scopes import Scope

Handlings = Mapping[str, Sequence[Handling]]
_DELIVERED = frozenset({"delivered"})


def under_way(
    top: Run, scopes: list[Scope], known: Container[SpanKey | None]
) -> dict[tuple[tuple[str, ...], str], list[str | None]]:
    """By workflow and executor, who has a message and has not finished with it, with those messages' senders."""
    runs, handlings = list(top.with_nested()), {scope.path: scope.handlings for scope in scopes}
    run_keys = {handling.span.parent_key for run in runs for handling in run.handlings}
    run_keys |= {routing.span.parent_key for run in runs for routing in run.routings if routing.is_external}
    found: dict[tuple[tuple[str, ...], str], list[str | None]] = {}
    for run in runs:
        early = [routing for routing in run.routings if run_keys and _is_mid_handler(routing, known, run_keys)]
        # Where messages went on from executors that have no spans, those spans are switched off.
        if not (handlings[run.path] or early or all(routing.is_external for routing in run.routings)):
            continue
        # .NET sends a sub-workflow's output from inside it, so until its spans end that seems to be where it goes.
        due = [entry for entry in _due(run, set(early), handlings[run.path]) if _is_in(run, entry[1])]
        senders = {routing.source: None for routing in early if routing.source and _is_in(run, routing.source)}
        # A superstep begins only when the one before it has ended.
        now = min((step for step, _, _ in due if step is not None), default=None)
        due = [entry for entry in due if entry[0] in (None, now)]
        if not senders.keys() <= {target for _, target, _ in due}:
            due = [entry for entry in due if entry[1] in senders]
        found.update({(run.path, sender): [] for sender in senders})
        for _, target, source in due:
            found.setdefault((run.path, target), []).append(source)
    return found


def _is_in(run: Run, executor: str) -> bool:
    return run.graph is None or executor in run.graph.executors


def _is_mid_handler(routing: Routing, known: Container[SpanKey | None], run_keys: Container[SpanKey | None]) -> bool:
    """.NET routes a message inside the handler that sends it, so an edge's span can come before its sender's."""
    message = routing.message
    if routing.is_external or (message and message.sender):
        return False
    if any(link.trace_id == routing.span.trace_id and link.key not in known for link in routing.span.links):
        return True
    parent = (message.span if message and message.span else routing.span).parent_key
    return parent is not None and parent not in known and parent not in run_keys


def _due(run: Run, early: Container[Routing], handlings: Handlings) -> Iterator[tuple[int | None, str, str | None]]:
    """Each delivery that has no handler's span: the superstep of its send, its target and its sender."""
    for routing in run.routings:
        if routing not in early and (targets := _yet_to_handle(routing, handlings)):
            messages = routing.released or ([routing.message] if routing.message else [])
            if not any(other in early for message in messages for other in message.routings):
                step = sent_in(run, messages) if messages or routing.is_external else None
                yield from ((step, target, None if routing.is_external else routing.source) for target in targets)


def _yet_to_handle(routing: Routing, handlings: Handlings) -> list[str]:
    """Those who were given the message and have no span for it."""
    if routing.verdicts != _DELIVERED:
        return []
    edge, message, targets = routing.edge, routing.message, targets_of(routing)
    if edge and not (edge.conditional or routing.reached or (message and message.named_target)):
        targets = edge.targets
    if message and message.span:
        receivers = {handling.executor for handling in message.receivers}
        return [target for target in targets if target not in receivers]
    began = routing.span.start_ns
    return [t for t in targets if t not in handlings or handlings[t][-1].span.end_ns < began]
