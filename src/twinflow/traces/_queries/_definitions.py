"""The fields inside `workflow.definition` that a query reads, and that the other runtime spells otherwise."""

import re
from collections.abc import Iterator, Mapping

from twinflow.traces._queries._changes import Change

_OUTER: Mapping[str, Mapping[str, str | None]] = {
    "dotnet": {
        "startExecutorId": "start_executor_id",
        "edges": "edge_groups[].edges[]",
        "outputExecutorIds": "output_executors",
        "requestPorts": None,
    },
    "python": {
        "start_executor_id": "startExecutorId",
        "edge_groups": "edges",
        "output_executors": "outputExecutorIds",
        "intermediate_executors": "outputExecutorIds",
        "max_iterations": None,
    },
}
_INNER: Mapping[str, Mapping[str, str | None]] = {
    "dotnet": {
        "executorType.typeName": "type",
        "executorType": "type",
        "executorId": "id",
        "connection.sourceIds": "source_id",
        "connection.sinkIds": "target_id",
        "sourceIds": "source_id",
        "sinkIds": "target_id",
        "hasCondition": "condition_name",
        "hasAssigner": "selection_func_name",
    },
    "python": {
        "source_id": "connection.sourceIds",
        "target_id": "connection.sinkIds",
        "condition_name": "hasCondition",
        "selection_func_name": "hasAssigner",
    },
}


def field_changes(query: str, start: int, runtime: str) -> Iterator[tuple[int, str, Change]]:
    """One for each outermost field that is read after `start`. The fields further in are told with the first."""
    outer, inner = (_read(query, start, fields[runtime]) for fields in (_OUTER, _INNER))
    heirs = {**_OUTER[runtime], **_INNER[runtime]}
    if not outer and inner:
        outer = {(name := next(iter(inner))): inner.pop(name)}
    notes = [f"further in, {name} is {heirs[name]}" for name in inner]
    for name, position in outer.items():
        notes += ["leave out each InternalEdgeGroup"] * (name == "edges") + ["it is gone"] * (heirs[name] is None)
        note = "; ".join(notes).replace("; further in,", " and")
        yield (
            position,
            name,
            Change("stops matching", "field", name, heirs[name], note, attribute="workflow.definition"),
        )
        notes = []


def _read(query: str, start: int, fields: Mapping[str, object]) -> dict[str, int]:
    pattern = re.compile(rf"""(?:(?<!message)\.|\[\s*\\*["'])({"|".join(map(re.escape, fields))})\b""")
    places: dict[str, int] = {}
    for found in pattern.finditer(query, start):
        places.setdefault(found[1], found.start(1))
    return places
