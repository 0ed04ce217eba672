"""A workflow's graph, read from either runtime's `workflow.definition`."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any, Literal

from attrs import field, frozen

from twinflow.profiles import EdgeKind
from twinflow.traces._facts._type_names import from_clr

_PYTHON_KINDS: Mapping[str, EdgeKind] = {
    "SingleEdgeGroup": "direct",
    "FanOutEdgeGroup": "fan_out",
    "SwitchCaseEdgeGroup": "switch",
    "FanInEdgeGroup": "fan_in",
    "InternalEdgeGroup": "input",
}
_DOTNET_KINDS: Mapping[int, EdgeKind] = {0: "direct", 1: "fan_out", 2: "fan_in"}
DOTNET_KIND_NUMBERS: Mapping[EdgeKind, int] = {"direct": 0, "fan_out": 1, "multi_select": 1, "switch": 1, "fan_in": 2}


@frozen(eq=False)
class RecordedEdge:
    """One edge group. .NET does not tell a switch from a multi-select, so there both are the latter."""

    place: int
    kind: EdgeKind
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    conditional: bool = False
    id: str | None = None
    condition: str | None = None


@frozen(eq=False)
class RecordedGraph:
    runtime: Literal["dotnet", "python"]
    start: str
    executors: Mapping[str, str]
    """The type of each executor, by id."""
    edges: tuple[RecordedEdge, ...]
    outputs: tuple[str, ...] = ()
    intermediates: tuple[str, ...] = ()
    ports: frozenset[str] = frozenset()
    nested: Mapping[str, "RecordedGraph"] = field(factory=dict)
    id: str | None = None
    all_give_outputs: bool = False
    """Whether no outputs are named, which in Python makes everybody's yields outputs."""
    port_types: Mapping[str, tuple[str, str]] = field(factory=dict)
    """The C# types of each port's request and response."""
    entrances: Mapping[str | None, str] = field(factory=dict)
    """The executor that each of Python's internal edges leads to, by the edge's id."""

    @cached_property
    def edges_by_id(self) -> Mapping[str | None, RecordedEdge]:
        return {edge.id: edge for edge in self.edges if edge.id}

    @cached_property
    def edges_from(self) -> Mapping[str, list[RecordedEdge]]:
        return self._index(lambda edge: edge.sources)

    @cached_property
    def edges_into(self) -> Mapping[str, list[RecordedEdge]]:
        return self._index(lambda edge: edge.targets)

    def _index(self, ends: Callable[[RecordedEdge], tuple[str, ...]]) -> dict[str, list[RecordedEdge]]:
        index = defaultdict(list)
        for edge in self.edges:
            for executor in ends(edge):
                index[executor].append(edge)
        return dict(index)

    def with_nested(self) -> Iterator["RecordedGraph"]:
        yield self
        for graph in self.nested.values():
            yield from graph.with_nested()


@lru_cache(maxsize=64)
def parse_definition(text: str) -> RecordedGraph | None:
    """None if the text is no definition, as when a limit on attribute length has cut it."""
    try:
        data = json.loads(text)
        return _from_dotnet(data) if "startExecutorId" in data else _from_python(data)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _from_dotnet(data: Any) -> RecordedGraph:
    edges: list[RecordedEdge] = []
    for source, listed in data["edges"].items():
        for edge in listed:
            kind, sources = _DOTNET_KINDS[edge["kind"]], _ids(edge["connection"]["sourceIds"])
            if source == sources[0]:  # A barrier is repeated under each of its sources.
                selects = bool(edge.get("hasAssigner"))
                conditional = selects or bool(edge.get("hasCondition"))
                targets = _ids(edge["connection"]["sinkIds"])
                edges.append(
                    RecordedEdge(len(edges), "multi_select" if selects else kind, sources, targets, conditional)
                )
    designated = data.get("outputExecutorIds") or {}
    tags = designated if isinstance(designated, dict) else dict.fromkeys(designated, ())
    ports = {
        str(port["portId"]): (str(port["requestType"]["typeName"]), str(port["responseType"]["typeName"]))
        for port in data.get("requestPorts") or ()
    }
    return RecordedGraph(
        runtime="dotnet",
        start=str(data["startExecutorId"]),
        executors={name: from_clr(str(e["executorType"]["typeName"])) for name, e in data["executors"].items()},
        edges=tuple(edges),
        outputs=tuple(str(name) for name in tags if not tags[name]),
        intermediates=tuple(str(name) for name in tags if tags[name]),
        ports=frozenset(ports),
        port_types=ports,
    )


def _from_python(data: Any) -> RecordedGraph:
    edges: list[RecordedEdge] = []
    entrances: dict[str | None, str] = {}
    for group in data["edge_groups"]:
        kind, pairs = _PYTHON_KINDS[group["type"]], group["edges"]
        if kind == "input":
            entrances.update((str(group["id"]), str(pair["target_id"])) for pair in pairs)
            continue
        condition = pairs[0].get("condition_name") or group.get("selection_func_name")
        edges.append(
            RecordedEdge(
                len(edges),
                "multi_select" if kind == "fan_out" and condition else kind,
                _ids([pair["source_id"] for pair in pairs]),
                _ids([pair["target_id"] for pair in pairs]),
                conditional=kind == "switch" or bool(condition),
                id=str(group["id"]),
                condition=str(condition) if condition else None,
            )
        )
    executors = data["executors"]
    return RecordedGraph(
        runtime="python",
        start=str(data["start_executor_id"]),
        executors={name: str(executor["type"]) for name, executor in executors.items()},
        edges=tuple(edges),
        outputs=tuple(map(str, data.get("output_executors") or ())),
        intermediates=tuple(map(str, data.get("intermediate_executors") or ())),
        nested={name: _from_python(e["workflow"]) for name, e in executors.items() if e.get("workflow")},
        id=str(data["id"]) if "id" in data else None,
        entrances=entrances,
        all_give_outputs=data.get("output_executors") is None,
    )


def _ids(names: Any) -> tuple[str, ...]:
    if not names:
        raise ValueError("An edge needs both ends.")
    return tuple(dict.fromkeys(map(str, names)))
