"""A workflow's graph for the page, with what happened at each node and edge."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from twinflow.traces._facts import Handling, Routing, Session
from twinflow.traces._scopes import Scope
from twinflow.traces._span import SpanKey
from twinflow.traces._view._layout import Pair, lay_out

Json = dict[str, Any]
_EDGE_STATES = ("failed", "delivered", "held", "dropped")
"""An edge that did several of these takes the colour of the first."""


def diagram(session: Session, scope: Scope, rows: Mapping[SpanKey, int]) -> Json:
    graph = scope.graph
    tallies: dict[Pair, Counter[str]] = defaultdict(Counter)
    conditional = set()
    for edge in graph.edges if graph else ():
        for pair in ((source, target) for source in edge.sources for target in edge.targets):
            tallies[pair].update(())
            conditional.update([pair] * edge.conditional)
    for pair, state in _traffic(scope):
        tallies[pair][state] += 1
    ends = (end for pair in tallies for end in pair)
    nodes = list(dict.fromkeys([*([graph.start, *graph.executors] if graph else ()), *scope.handlings, *ends]))
    places, bends = lay_out(nodes, tallies)
    last = session.runs[-1]
    stuck, waiting = {join.target for join in last.stalled}, set(last.waiting_on)
    return {
        "inside": " / ".join(scope.path),
        "defined": graph is not None,
        "nodes": [
            {
                "id": node,
                "at": places[node],
                "state": _state(scope, scope.handlings.get(node, []), node in stuck, node in waiting),
                "rows": [rows[h.span.key] for h in scope.handlings.get(node, ()) if h.span.key in rows],
            }
            for node in nodes
        ],
        "edges": [
            {
                "ends": pair,
                "bends": bends.get(pair),
                "state": next((state for state in _EDGE_STATES if tally[state]), "unused"),
                "tally": tally,
                "conditional": pair in conditional,
            }
            for pair, tally in tallies.items()
        ],
    }


def _state(scope: Scope, handlings: list[Handling], is_stuck: bool, is_waiting: bool) -> str:
    if any(handling.failed for handling in handlings):
        return "failed"
    if is_stuck or is_waiting:
        return "stuck" if is_stuck else "waiting"
    if any(handling.cancelled for handling in handlings):
        return "cancelled"
    return "ran" if handlings else "idle" if scope.handlings else "unknown"


def _traffic(scope: Scope) -> Iterator[tuple[Pair, str]]:
    """Each message's fate on each edge. What was delivered is read off its receivers, where those are traced."""
    for executor, handlings in scope.handlings.items():
        sources = (message.source for handling in handlings for message in handling.inputs)
        yield from (((source, executor), "delivered") for source in sources if source)
    routings = [routing for sent in scope.routings.values() for routing in sent]
    released = {message for routing in routings for message in routing.released}
    for routing in routings:
        if routing.source and not (routing.message and routing.message.is_wrapper):
            state = _fate(routing, routing.message in released)
            if state != "delivered" or not scope.handlings:
                yield from (((routing.source, target), state) for target in _targets(routing))
            if not routing.is_drop:
                yield from (((routing.source, target), "dropped") for target in routing.refused or ())


def _fate(routing: Routing, was_released: bool) -> str:
    if routing.is_drop:
        return "dropped"
    if routing.verdicts == {"buffered"} and not was_released:
        return "held"
    return "failed" if routing.verdicts == {"exception"} else "delivered"


def _targets(routing: Routing) -> tuple[str, ...]:
    if routing.target:
        return (routing.target,)
    is_known = routing.edge and (routing.verdicts != {"delivered"} or not routing.edge.conditional)
    return routing.reached or (routing.edge.targets if routing.edge and is_known else ())
