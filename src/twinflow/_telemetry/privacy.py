"""A sub-workflow with sensitive data off stays unexposed under a parent that has it on."""

from twinflow._core.graph import Graph
from twinflow._telemetry.settings import settings_for


def private_hosts(graph: Graph) -> frozenset[str]:
    """The executors whose inputs, outputs and errors belong to such a sub-workflow."""
    return frozenset(node.id for node in graph.nodes.values() if node.child is not None and _is_private(node.child))


def _is_private(graph: Graph) -> bool:
    settings = settings_for(graph.settings)
    return settings is None or not settings.options.enable_sensitive_data or bool(private_hosts(graph))
