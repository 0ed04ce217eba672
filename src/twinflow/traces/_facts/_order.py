"""Puts spans that start at the same time in an order in which they could have happened.

Some formats keep only milliseconds, and a whole run can fit in one.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from twinflow.traces._facts._vocabulary import Reading

_RANKS = {"build": 0, "session": 1, "run": 2, "handle": 4, "send": 5, "route": 6}
_MAX_DELIVERIES = 16
"""How many deliveries to one executor a span without links waits for. It keeps the work linear."""


def untie(tied: list[Reading]) -> list[Reading]:
    """Superstep by superstep: each span comes after its parent and its links, and one without after its delivery."""
    places = {reading: place for place, reading in enumerate(tied)}
    followers: list[list[int]] = [[] for _ in tied]
    needs, steps = [0] * len(tied), [0] * len(tied)
    for first, then in _constraints(tied):
        if first in places:
            followers[places[first]].append(places[then])
            needs[places[then]] += 1
    ready = sorted((0, _rank(reading), place) for place, reading in enumerate(tied) if not needs[place])
    # A loop can make the constraints circular. Then an executor's span goes next, whatever it waits for.
    waiting = iter(sorted(range(len(tied)), key=lambda place: _rank(tied[place])))
    ordered: dict[int, Reading] = {}
    while len(ordered) < len(tied):
        place = heapq.heappop(ready)[2] if ready else next(waiting)
        if place in ordered:
            continue
        ordered[place] = tied[place]
        for follower in followers[place]:
            steps[follower] = max(steps[follower], steps[place] + (tied[follower].operation == "handle"))
            needs[follower] -= 1
            if not needs[follower]:
                heapq.heappush(ready, (steps[follower], _rank(tied[follower]), follower))
    return list(ordered.values())


def _constraints(tied: list[Reading]) -> Iterator[tuple[Reading | None, Reading]]:
    """Pairs of what comes first and what then."""
    by_key = {reading.span.key: reading for reading in tied}
    deliveries: dict[tuple[str, str | None], list[Reading]] = defaultdict(list)
    parents: dict[Reading | None, Reading] = {}
    for reading in tied:
        yield reading.above, reading
        yield from ((by_key.get(link.key), reading) for link in reading.span.links)
        if _is_external(reading) or _releases(reading):
            deliveries[reading.span.trace_id, reading.told.get("target_id")].append(reading)
        elif str(reading.told.get("executor_type")).endswith(".WorkflowHostExecutor"):
            parents.setdefault(reading.above, reading)
    for reading in tied:
        told = reading.told
        if reading.operation == "handle" and not reading.span.links:
            due = deliveries.get((reading.span.trace_id, told.get("executor_id")), [])
            yield from ((route, reading) for route in due[:_MAX_DELIVERIES])
        # Real .NET puts a nested workflow's input beside its parent executor's span, and after it.
        start = reading.above.told.get("start_id") if reading.above else None
        if told.get("edge_kind") == {"input"} and start not in (None, told.get("target_id")):
            yield parents.get(reading.above), reading


def _is_external(reading: Reading) -> bool:
    return bool(reading.told.get("edge_kind", frozenset()) & {"input", "response"})


def _releases(reading: Reading) -> bool:
    return reading.told.get("edge_kind") == {"fan_in"} and reading.told.get("verdict") != {"buffered"}


def _rank(reading: Reading) -> float:
    start = reading.above.told.get("start_id") if reading.above else None
    if start and reading.told.get("executor_id") == start and not reading.span.links:
        return 3.5  # Without edge spans, nothing else says who took the input.
    return 3 if _is_external(reading) else 7 if _releases(reading) else _RANKS[reading.operation]
