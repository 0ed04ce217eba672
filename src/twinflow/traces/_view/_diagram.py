"""A workflow's graph for the page, with what happened at each executor and on each edge."""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any

from twinflow.traces._facts._graph import RecordedGraph
from twinflow.traces._stats._digest import ScopeDigest
from twinflow.traces._status._states import Path
from twinflow.traces._view._layout import Json, Shape, drawing


class Diagrams:
    """Collects diagrams, each once. Most sessions of a workflow have one of a few, and all of them share a drawing."""

    def __init__(self) -> None:
        self._drawings: dict[Shape, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._diagrams: list[Json] = []

    def add(self, path: Path, scope: ScopeDigest, state_of: Callable[[str], tuple[Any, ...]]) -> int:
        """`state_of` gives an executor's kind and label."""
        ids, pairs = _defined(scope.graph)
        seen = dict.fromkeys((source, target) for source, target, _ in scope.traffic)
        if not (seen.keys() <= pairs.keys() and scope.usage.keys() <= ids.keys()):
            ids = ids | dict.fromkeys([*scope.usage, *(end for pair in seen for end in pair)])
            pairs = pairs | seen
        states = tuple(map(state_of, ids))
        identity = path, scope.graph is None, tuple(ids), tuple(pairs), states, frozenset(scope.traffic.items())
        if identity not in self._numbers:
            self._numbers[identity] = len(self._diagrams)
            self._diagrams.append(self._diagram(path, scope, _shape(ids, pairs), states))
        return self._numbers[identity]

    def as_json(self) -> Json:
        return {"diagrams": self._diagrams, "drawings": list(map(drawing, self._drawings))}

    def _diagram(self, path: Path, scope: ScopeDigest, shape: Shape, states: Iterable[tuple[Any, ...]]) -> Json:
        places = {name: place for place, name in enumerate(shape.ids)}
        return {
            "inside": path,
            "defined": scope.graph is not None,
            "drawing": self._drawings.setdefault(shape, len(self._drawings)),
            "states": [tuple(state) for state in states],
            "traffic": [
                (places[source], places[target], fate, n) for (source, target, fate), n in scope.traffic.items()
            ],
        }


@lru_cache(maxsize=64)
def _defined(graph: RecordedGraph | None) -> tuple[dict[str, None], dict[tuple[str, str], None]]:
    if graph is None:
        return {}, {}
    pairs = dict.fromkeys(
        (source, target) for edge in graph.edges for source in edge.sources for target in edge.targets
    )
    return dict.fromkeys([graph.start, *graph.executors, *(end for pair in pairs for end in pair)]), pairs


def _shape(ids: Iterable[str], pairs: Iterable[tuple[str, str]]) -> Shape:
    places = {name: place for place, name in enumerate(ids)}
    return Shape(tuple(places), tuple((places[source], places[target]) for source, target in pairs))
