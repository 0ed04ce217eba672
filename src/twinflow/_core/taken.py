"""Decides when a `wait="taken"` join may go on without its missing sources."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar
from weakref import WeakKeyDictionary

from twinflow._core.graph import Graph
from twinflow._core.joins import Join
from twinflow._core.validation import distances_from_start

T = TypeVar("T")
Joins = Mapping[int, Join]

_SENDERS: WeakKeyDictionary[Graph, dict[str, list[str]]] = WeakKeyDictionary()


def ready_joins(graph: Graph, joins: Joins, active: Collection[str]) -> list[Join]:
    """The joins to release now. `active` are the executors that have a message queued or a request pending."""
    unfed = [
        join
        for join in joins.values()
        if join.edge.wait == "taken"
        and _feeders(graph, join).isdisjoint(active)
        and _reach(graph, joins, active, join).isdisjoint(join.missing)
    ]
    if len(unfed) < 2:
        return unfed
    # These can be fed only by one another: an upstream join goes first.
    waits_for = {
        join: {
            other
            for other in unfed
            if other is not join
            and not _reach(graph, joins, [*active, *other.edge.targets], join).isdisjoint(join.missing)
        }
        for join in unfed
    }
    return [join for join in unfed if not waits_for[join]] or [_break_cycle(graph, waits_for)]


def _feeders(graph: Graph, join: Join) -> frozenset[str]:
    """Who can reach a missing source without passing any join. It spares most supersteps a search of the graph."""
    if join.feeders is None:
        senders = _SENDERS.get(graph)
        if senders is None:
            senders = _SENDERS[graph] = {executor_id: [] for executor_id in graph.nodes}
            for edge in graph.edges:
                for target in edge.targets if edge.kind != "fan_in" else ():
                    senders[target].append(edge.sources[0])
        join.feeders = frozenset(_closure(join.missing, senders))
    return join.feeders


def _reach(graph: Graph, joins: Joins, seeds: Iterable[str], without: Join) -> set[str]:
    """Every executor that may still run, if `without` never fires."""
    reached = set(seeds)
    frontier = list(reached)
    promised: Counter[int] = Counter()
    for source in frontier:
        for edge in graph.outgoing[source]:
            if edge is without.edge:
                continue
            if edge.kind == "fan_in" and edge.wait == "all":
                arrived = joins[edge.index].arrivals if edge.index in joins else {}
                promised[edge.index] += source not in arrived
                if promised[edge.index] + len(arrived) < len(edge.sources):
                    continue
            frontier.extend(target for target in edge.targets if target not in reached)
            reached.update(edge.targets)
    return reached


def _break_cycle(graph: Graph, waits_for: Mapping[Join, set[Join]]) -> Join:
    """Joins in a loop can wait for each other. Of those that wait for nothing else, the earliest goes."""
    upstream = {join: _closure([join], waits_for) for join in waits_for}
    first = [join for join in waits_for if all(join in upstream[other] for other in upstream[join])]
    distances = distances_from_start(graph)

    def depth(join: Join) -> tuple[int, int]:
        return max(distances.get(source, 0) for source in join.edge.sources), join.edge.index

    return min(first, key=depth)


def _closure(seeds: Iterable[T], neighbours: Mapping[T, Iterable[T]]) -> set[T]:
    found = set(seeds)
    frontier = list(found)
    for item in frontier:
        for neighbour in neighbours[item]:
            if neighbour not in found:
                found.add(neighbour)
                frontier.append(neighbour)
    return found
