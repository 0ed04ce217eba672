"""Decides when a `wait="taken"` join may go on without its missing sources."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar
from weakref import WeakKeyDictionary

from twinflow._core.graph import Graph
from twinflow._core.joins import Join
from twinflow._core.validation import distances_from_start

T = TypeVar("T")
Joins = Mapping[int, Join]


class _Layout:
    """What the searches need to know of a graph, worked out once."""

    def __init__(self, graph: Graph) -> None:
        self.plain_senders: dict[str, list[str]] = {executor_id: [] for executor_id in graph.nodes}
        """By any edge but a join."""
        order: TopologicalSorter[str] = TopologicalSorter()
        for edge in graph.edges:
            for target in edge.targets:
                order.add(target, *edge.sources)
                if edge.kind != "fan_in":
                    self.plain_senders[target] += edge.sources
        self.has_loop = False
        try:
            order.prepare()
        except CycleError:
            self.has_loop = True


_LAYOUTS: WeakKeyDictionary[Graph, _Layout] = WeakKeyDictionary()


def ready_joins(graph: Graph, joins: Joins, active: Collection[str]) -> list[Join]:
    """The joins to release now. `active` are the executors that have a message queued or a request pending."""
    layout = _LAYOUTS.get(graph) or _LAYOUTS.setdefault(graph, _Layout(graph))

    def starved(candidates: list[Join], seeds: Collection[str]) -> list[Join]:
        """Those whose missing sources cannot be reached. Only in a loop can the way there lead through the join."""
        reached = _reach(graph, joins, seeds, None) if candidates else set()
        return [
            join
            for join in candidates
            if reached.isdisjoint(join.missing)
            or (layout.has_loop and _reach(graph, joins, seeds, join).isdisjoint(join.missing))
        ]

    taken = [join for join in joins.values() if join.edge.wait == "taken"]
    unfed = starved([join for join in taken if not _is_plainly_fed(layout, join, active)], active)
    if len(unfed) < 2:
        return unfed
    # These can be fed only by one another, so those upstream go first.
    downstream = _reach(graph, joins, [*active, *(join.edge.targets[0] for join in unfed)], None)
    if first := [join for join in unfed if downstream.isdisjoint(join.missing)]:
        return first
    waits_for = {
        join: {other for other in unfed if other is not join and not starved([join], [*active, *other.edge.targets])}
        for join in unfed
    }
    return [join for join in unfed if not waits_for[join]] or [_break_cycle(graph, waits_for)]


def _is_plainly_fed(layout: _Layout, join: Join, active: Collection[str]) -> bool:
    """Whether a missing source can be reached without passing any join. This spares most supersteps a search."""

    def is_fed(feeds: dict[str, str]) -> bool:
        fewer, more = (active, feeds) if len(active) < len(feeds) else (feeds, active)
        return any(key in more and feeds[key] not in join.arrivals for key in fewer)

    if join.feeds is None or not is_fed(join.feeds):
        join.feeds = _closure(join.missing, layout.plain_senders)
        return is_fed(join.feeds)
    return True


def _reach(graph: Graph, joins: Joins, seeds: Iterable[str], without: Join | None) -> set[str]:
    """Every executor that may still run, if `without` never fires."""
    reached = set(seeds)
    frontier = list(reached)
    promised: Counter[int] = Counter()
    for source in frontier:
        for edge in graph.outgoing[source]:
            if without is not None and edge is without.edge:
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


def _closure(seeds: Iterable[T], neighbours: Mapping[T, Iterable[T]]) -> dict[T, T]:
    """All that can be reached, each with the seed that it was reached from."""
    found = {seed: seed for seed in seeds}
    frontier = list(found)
    for item in frontier:
        for neighbour in neighbours[item]:
            if neighbour not in found:
                found[neighbour] = found[item]
                frontier.append(neighbour)
    return found
