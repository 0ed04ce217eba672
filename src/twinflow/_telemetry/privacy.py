"""A sub-workflow that guards its data more closely than its parent does is not exposed by the parent's telemetry."""

from twinflow._core.graph import Graph
from twinflow._telemetry.settings import Redactor, settings_for


def private_executors(graph: Graph) -> frozenset[str]:
    """The executors whose inputs, outputs and errors belong to such a sub-workflow: its own, and its ports."""
    settings = settings_for(graph.settings)
    redact = None if settings is None else settings.options.redact
    private = [node.id for node in graph.nodes.values() if node.child is not None and _is_private(node.child, redact)]
    successors = (target for each in private for edge in graph.outgoing[each] for target in edge.targets)
    return frozenset([*private, *(target for target in successors if graph.nodes[target].port is not None)])


def _is_private(graph: Graph, parents_redact: Redactor | None) -> bool:
    settings = settings_for(graph.settings)
    return (
        settings is None
        or not settings.options.enable_sensitive_data
        or settings.options.redact not in (None, parents_redact)
        or bool(private_executors(graph))
    )
