"""The JSON of `workflow.definition`, as each runtime writes it."""

import json
from collections.abc import Iterator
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
    outputs = graph.outputs
    definition = {
        "name": graph.label,
        "id": graph.id,
        "start_executor_id": graph.start,
        "max_iterations": graph.max_iterations,
        "edge_groups": list(_python_groups(graph)),
        "executors": {node.id: python_executor(node) for node in graph.nodes.values()},
        "output_executors": None if outputs is None else sorted(k for k in outputs if outputs[k] == "output"),
        "intermediate_executors": None if outputs is None else sorted(k for k in outputs if outputs[k] != "output"),
    }
    return {**definition, "description": graph.description} if graph.description else definition


def python_executor(node: Node) -> Json:
    entry: Json = {"id": node.id, "type": node.type_label or node.executor_type.__name__}
    if node.child is not None:
        entry["workflow"] = python_definition(node.child)
    return entry


def _python_groups(graph: Graph) -> Iterator[Json]:
    ids, seen = GroupIds(graph), {graph.start}

    def internal(executor_id: str) -> Json:
        link = {"source_id": f"internal:{executor_id}", "target_id": executor_id}
        return {"id": ids.internal(executor_id), "type": "InternalEdgeGroup", "edges": [link]}

    yield internal(graph.start)
    for edge in graph.edges:
        for executor_id in edge.sources + edge.targets:
            if executor_id not in seen:
                seen.add(executor_id)
                yield internal(executor_id)
        yield _python_group(edge, ids.of(edge))


def _python_group(edge: Edge, group_id: str) -> Json:
    links: list[Json] = [{"source_id": s, "target_id": t} for s in edge.sources for t in edge.targets]
    group: Json = {"id": group_id, "type": _GROUP_TYPES[edge.kind], "edges": links}
    if edge.kind == "direct":
        if edge.arms:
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


def python_definition_text(graph: Graph) -> str:
    return _dumps(python_definition(graph))


def dotnet_definition_text(graph: Graph) -> str:
    return dumps_as_dotnet(dotnet_definition(graph))
