"""The JSON of `workflow.definition`, as each runtime writes it."""

import json
from collections.abc import Iterable, Iterator
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

from twinflow._core.graph import Edge, Graph, Node
from twinflow._core.shape import function_name
from twinflow._telemetry.dotnet_ids import respelled_graph
from twinflow._telemetry.json_text import dumps_as_dotnet
from twinflow._telemetry.type_names import assembly_of, clr_name_of

Json = dict[str, Any]

_dumps = json.JSONEncoder(check_circular=False).encode

_MAX_REPEATED_BARRIER = 256
""".NET repeats a barrier under each source, which grows with the square of its width. A wider one is listed once."""

_GROUP_TYPES = {
    "direct": "SingleEdgeGroup",
    "fan_out": "FanOutEdgeGroup",
    "multi_select": "FanOutEdgeGroup",
    "switch": "SwitchCaseEdgeGroup",
    "fan_in": "FanInEdgeGroup",
}


class GroupIds:
    """Ids of the form `<type>/<uuid>`. They are derived from the workflow's id, so an untraced build makes none."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._prefix = graph.id[:24]
        self._places: dict[str, int] | None = None

    def of(self, edge: Edge) -> str:
        if edge.index < 0:
            return self.internal(edge.targets[0])
        return f"{_GROUP_TYPES[edge.kind]}/{self._prefix}e{edge.index:011x}"

    def internal(self, executor_id: str) -> str:
        if executor_id == self._graph.start:
            return f"InternalEdgeGroup/{self._prefix}000000000000"
        if self._places is None:
            self._places = {key: place for place, key in enumerate(self._graph.nodes, 1)}
        return f"InternalEdgeGroup/{self._prefix}{self._places[executor_id]:012x}"


def python_definition(graph: Graph) -> Json:
    definition: Json = json.loads(python_definition_text(graph))
    return definition


def python_definition_text(graph: Graph) -> str:
    """A service may build for each request, so the parts that every graph has are written as text at once."""
    outputs = intermediates = "null"
    if (designations := graph.outputs) is not None:
        outputs = _sorted_list(key for key in designations if designations[key] == "output")
        intermediates = _sorted_list(key for key in designations if designations[key] != "output")
    description = f', "description": {_dumps(graph.description)}' if graph.description else ""
    most = graph.max_iterations
    return (
        f'{{"name": {_quote(graph.label)}, "id": {_quote(graph.id)}, "start_executor_id": {_quote(graph.start)}, '
        f'"max_iterations": {most if type(most) is int else _dumps(most)}, '
        f'"edge_groups": [{", ".join(_python_groups(graph))}], '
        f'"executors": {{{", ".join(map(_python_executor, graph.nodes.values()))}}}, '
        f'"output_executors": {outputs}, "intermediate_executors": {intermediates}{description}}}'
    )


def _sorted_list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_quote, sorted(texts)))}]"


def _python_executor(node: Node) -> str:
    key, label = _quote(node.id), _quote(node.type_label or node.executor_type.__name__)
    child = "" if node.child is None else f', "workflow": {python_definition_text(node.child)}'
    return f'{key}: {{"id": {key}, "type": {label}{child}}}'


def _python_groups(graph: Graph) -> Iterator[str]:
    ids, seen = GroupIds(graph), {graph.start}
    yield _group_of_one(ids.internal(graph.start), "InternalEdgeGroup", "internal:" + graph.start, graph.start)
    for edge in graph.edges:
        for executor_id in edge.sources + edge.targets:
            if executor_id not in seen:
                seen.add(executor_id)
                yield _group_of_one(
                    ids.internal(executor_id), "InternalEdgeGroup", "internal:" + executor_id, executor_id
                )
        if edge.kind == "direct" and not edge.arms:
            yield _group_of_one(ids.of(edge), _GROUP_TYPES["direct"], edge.sources[0], edge.targets[0])
        else:
            yield _dumps(_python_group(edge, ids.of(edge)))


def _group_of_one(group_id: str, group_type: str, source: str, target: str) -> str:
    return (
        f'{{"id": {_quote(group_id)}, "type": "{group_type}", '
        f'"edges": [{{"source_id": {_quote(source)}, "target_id": {_quote(target)}}}]}}'
    )


def _python_group(edge: Edge, group_id: str) -> Json:
    links: list[Json] = [{"source_id": s, "target_id": t} for s in edge.sources for t in edge.targets]
    group: Json = {"id": group_id, "type": _GROUP_TYPES[edge.kind], "edges": links}
    if edge.kind == "direct":
        links[0]["condition_name"] = function_name(edge.arms[0].condition)
    elif edge.kind != "fan_in":
        group["selection_func_name"] = function_name(edge.selector)
    if edge.kind == "switch":
        group["cases"] = [
            {"target_id": target, "type": "Default"}
            if arm.condition is None
            else {"target_id": target, "type": "Case", "condition_name": function_name(arm.condition)}
            for arm in edge.arms
            for target in arm.targets
        ]
    return group


def dotnet_definition(graph: Graph) -> Json:
    graph = respelled_graph(graph)
    types = {node.executor_type: _dotnet_type(node.executor_type) for node in graph.nodes.values()}
    return {
        "executors": {
            node.id: {"executorType": types[node.executor_type], "executorId": node.id} for node in graph.nodes.values()
        },
        "edges": _dotnet_edges(graph),
        "requestPorts": [
            {"requestType": _dotnet_type(node.port[0]), "responseType": _dotnet_type(node.port[1]), "portId": node.id}
            for node in graph.nodes.values()
            if node.port is not None
        ],
        "startExecutorId": graph.start,
        "outputExecutorIds": {
            executor_id: [] if designation == "output" else ["intermediate"]
            for executor_id, designation in (
                dict.fromkeys(graph.nodes, "output") if graph.outputs is None else graph.outputs
            ).items()
        },
    }


def _dotnet_type(annotation: Any) -> Json:
    return {"assemblyName": assembly_of(annotation), "typeName": clr_name_of(annotation)}


def _dotnet_edges(graph: Graph) -> dict[str, list[Json]]:
    edges: dict[str, list[Json]] = {}
    for edge in graph.edges:
        described = _dotnet_edge(edge)
        for source in edge.sources if len(edge.sources) <= _MAX_REPEATED_BARRIER else edge.sources[:1]:
            edges.setdefault(source, []).append(described)
    return edges


def _dotnet_edge(edge: Edge) -> Json:
    connection = {"sourceIds": edge.sources, "sinkIds": edge.targets}
    if edge.kind == "direct":
        return {"$type": 0, "hasCondition": bool(edge.arms), "kind": 0, "connection": connection}
    if edge.kind == "fan_in":
        return {"$type": 2, "kind": 2, "connection": connection}
    return {"$type": 1, "hasAssigner": edge.kind != "fan_out", "kind": 1, "connection": connection}


def dotnet_definition_text(graph: Graph) -> str:
    return dumps_as_dotnet(dotnet_definition(graph))
