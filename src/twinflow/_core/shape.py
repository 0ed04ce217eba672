"""A graph with no user code in it: enough to run a session, and to tell whether a stored one still fits."""

import hashlib
import json

from twinflow._core.graph import Edge, Graph
from twinflow._core.wire import Json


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


def signature_of(graph: Graph) -> str:
    return hashlib.sha256(json.dumps(shape_of(graph), sort_keys=True).encode()).hexdigest()


def function_name(function: object) -> str | None:
    return None if function is None else getattr(function, "__name__", "<callable>")
