"""A graph as the other runtime's `workflow.definition`. What the first did not record is left out."""

import json
from typing import Any

from twinflow.profiles import PROFILES, EdgeKind, Table
from twinflow.traces._facts._graph import DOTNET_KIND_NUMBERS, RecordedEdge, RecordedGraph
from twinflow.traces._facts._type_names import bare, to_clr
from twinflow.traces._translate._report import made_up_id

Json = dict[str, Any]
_NAMELESS = "<callable>"
"""What Python calls a predicate that has no name."""


def group_type(kind: EdgeKind) -> str:
    attribute = PROFILES["python"].spans["route"].attribute("edge_group.type")
    assert attribute is not None
    assert isinstance(attribute.spelling, Table)
    return str(attribute.spelling.values[kind])


def group_id(workflow_id: str | None, kind: EdgeKind, place: object) -> str:
    return f"{group_type(kind)}/{made_up_id(workflow_id, group_type(kind), place)}"


def python_definition(graph: RecordedGraph, workflow_id: str | None, label: str | None, description: str | None) -> str:
    internal = [
        {
            "id": group_id(workflow_id, "input", executor),
            "type": group_type("input"),
            "edges": [{"source_id": f"internal:{executor}", "target_id": executor}],
        }
        for executor in graph.executors
    ]
    definition = {
        "name": label,
        "id": workflow_id,
        "start_executor_id": graph.start,
        "max_iterations": None,
        "edge_groups": internal + [_python_group(edge, workflow_id) for edge in graph.edges],
        "executors": {executor: {"id": executor, "type": bare(kind)} for executor, kind in graph.executors.items()},
        "output_executors": None if graph.all_give_outputs else sorted(graph.outputs),
        "intermediate_executors": sorted(graph.intermediates),
    }
    return json.dumps({**definition, "description": description} if description else definition)


def _python_group(edge: RecordedEdge, workflow_id: str | None) -> Json:
    pairs = [{"source_id": source, "target_id": target} for source in edge.sources for target in edge.targets]
    group: Json = {"id": group_id(workflow_id, edge.kind, edge.place), "type": group_type(edge.kind), "edges": pairs}
    if edge.kind == "direct" and edge.conditional:
        pairs[0]["condition_name"] = _NAMELESS
    elif edge.kind not in ("direct", "fan_in"):
        group["selection_func_name"] = _NAMELESS if edge.conditional else None
    return group


def dotnet_definition(graph: RecordedGraph) -> str:
    definition = {
        "executors": {
            executor: {"executorType": {"typeName": to_clr(kind)}, "executorId": executor}
            for executor, kind in graph.executors.items()
        },
        "edges": {source: list(map(_dotnet_edge, edges)) for source, edges in graph.edges_from.items()},
        "requestPorts": [],
        "startExecutorId": graph.start,
        "outputExecutorIds": {
            **{executor: [] for executor in (graph.executors if graph.all_give_outputs else graph.outputs)},
            **{executor: ["intermediate"] for executor in graph.intermediates},
        },
    }
    return json.dumps(definition, separators=(",", ":"))


def _dotnet_edge(edge: RecordedEdge) -> Json:
    number = DOTNET_KIND_NUMBERS[edge.kind]
    choice = {} if edge.kind == "fan_in" else {("hasAssigner" if number else "hasCondition"): edge.conditional}
    return {
        "$type": number,
        **choice,
        "kind": number,
        "connection": {"sourceIds": edge.sources, "sinkIds": edge.targets},
    }
