"""A graph with no user code in it: enough to run a session, and to tell whether a stored one still fits."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twinflow._core.graph import Edge, Graph
    from twinflow._core.wire import Json

_as_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_GENERATED_NAME = re.compile(r"WorkflowBuilder-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def shape_of(graph: Graph) -> Json:
    """Leaves out modules, so that a script's executors still match when it is imported, or moved."""
    return {
        "rules": graph.rules.name,
        "start": graph.start,
        "executors": {
            node.id: (node.type_label or node.executor_type.__name__) if node.child is None else shape_of(node.child)
            for node in graph.nodes.values()
        },
        "edges": [_shape_of_edge(edge) for edge in graph.edges],
    }


def _shape_of_edge(edge: Edge) -> Json:
    return {
        "kind": edge.kind,
        "sources": list(edge.sources),
        "targets": list(edge.targets),
        "arms": [[function_name(arm.condition), *arm.targets] for arm in edge.arms],
        "selector": function_name(edge.selector),
        "wait": edge.wait,
    }


def signature_of(graph: Graph, random_ids: Sequence[str] = ()) -> str:
    shape = renamed(shape_of(graph), {key: f"\0{place}" for place, key in enumerate(random_ids)})
    return hashlib.sha256(_as_json(shape).encode()).hexdigest()


def renamed(data: Json, names: Mapping[str, str]) -> Json:
    """With other random ids wherever these occur, as in paths and tools' names. No other text can be mistaken for one.

    A checkpoint that the data holds as text is left to the workflow which saved it.
    """
    if not names:
        return data
    pattern = re.compile("|".join(map(re.escape, names)))

    def within(value: Any) -> Any:
        if isinstance(value, str):
            return value if '"checksum":"sha256:' in value else pattern.sub(lambda found: names[found[0]], value)
        if isinstance(value, dict):
            return {within(key): within(item) for key, item in value.items()}
        return list(map(within, value)) if isinstance(value, list) else value

    return {key: within(item) for key, item in data.items()}


def generated_name(signature: str) -> str:
    """The name of an unnamed workflow. It looks like upstream's, but is the same in every build."""
    digits = signature
    return f"WorkflowBuilder-{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:32]}"


def is_generated(name: str) -> bool:
    return name.startswith("WorkflowBuilder-") and _GENERATED_NAME.fullmatch(name) is not None


@lru_cache(maxsize=256)
def lasting_name(name: str, signature: str) -> str:
    """What a workflow's sessions are filed under. Format 1.0 has a random name for each build of an unnamed one."""
    return generated_name(signature) if signature and is_generated(name) else name


def function_name(function: object) -> str | None:
    return None if function is None else getattr(function, "__name__", "<callable>")


def outline_of(graph: Graph, prefix: str = "") -> list[str]:
    """The shape in words, a line for each part, so that two shapes' difference can be named."""
    lines = [f"the start at {prefix + graph.start!r}"]
    for node in graph.nodes.values():
        lines.append(f"executor {prefix + node.id!r} ({node.type_label or node.executor_type.__name__})")
        lines += [] if node.child is None else outline_of(node.child, f"{prefix}{node.id}/")
    for edge in graph.edges:
        sources, targets = (", ".join(repr(prefix + key) for key in ends) for ends in (edge.sources, edge.targets))
        deciders = filter(None, [*(function_name(arm.condition) for arm in edge.arms), function_name(edge.selector)])
        details = ", ".join([edge.kind, *deciders, *(["wait='taken'"] if edge.wait == "taken" else [])])
        lines.append(f"the edge from {sources} to {targets} ({details})")
    return lines


def describe_change(before: list[str], now: list[str]) -> str:
    gone, new = set(before) - set(now), set(now) - set(before)
    changes = [
        *(f"{line} is gone" for line in before if line in gone),
        *(f"{line} is new" for line in now if line in new),
    ]
    more = f", and {len(changes) - 5} more" if len(changes) > 5 else ""
    return "; ".join(changes[:5]) + more or "its edges or cases are in another order"
