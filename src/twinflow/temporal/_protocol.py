"""The names that clients, sessions and workers agree on, and the graph as a session holds it."""

from attrs import asdict

from twinflow._core.findings import Failure, Halt, Loss, Mishap, Stall
from twinflow._core.graph import Edge, Graph, Node
from twinflow._core.raised import revive_error
from twinflow._core.rules import DOTNET_RULES, PYTHON_RULES
from twinflow._core.wire import Json
from twinflow.checkpoints import Codec

SESSION = "twinflow.session"
BEGIN, TURN, REPORT = "twinflow.begin", "twinflow.turn", "twinflow.report"
ANSWER, BORROW, PING = "twinflow.answer", "twinflow.borrow", "twinflow.ping"
DIFFERENT_GRAPH, BUSY, NOT_PENDING = "DifferentGraph", "Busy", "NotPending"
MAX_RECOVERIES = 128
"""How many retries and deadlines are kept for a run's span, which by default takes no more events."""


def default_task_queue(graph: Graph) -> str:
    return f"twinflow-{graph.name or graph.start}"


def dump_graph(graph: Graph) -> Json:
    """All that a session reads of a graph."""
    return {
        "id": graph.id,
        "rules": graph.rules.name,
        "start": graph.start,
        "executors": list(graph.nodes),
        "ports": [key for key, node in graph.nodes.items() if node.port is not None],
        "sub_workflows": [key for key, node in graph.nodes.items() if node.child is not None],
        "edges": [[edge.kind, edge.sources, edge.targets, edge.wait] for edge in graph.edges],
        "max_iterations": graph.max_iterations,
        "strict": graph.strict,
    }


def load_graph(data: Json) -> Graph:
    """A graph with no user code in it."""
    graph = Graph(
        id=data["id"],
        rules=DOTNET_RULES if data["rules"] == DOTNET_RULES.name else PYTHON_RULES,
        start=data["start"],
        nodes={executor_id: Node(executor_id, object, None) for executor_id in data["executors"]},
        edges=tuple(
            Edge(index, kind, tuple(sources), tuple(targets), wait=wait)
            for index, (kind, sources, targets, wait) in enumerate(data["edges"])
        ),
        outputs=None,
        max_iterations=data["max_iterations"],
        strict=data["strict"],
    )
    for key in data.get("ports", ()):
        graph.nodes[key].port = (object, object)
    return graph


def load_mishap(data: Json) -> Mishap:
    return _load_stall(data) if "missing" in data else Loss(**data)


def _load_stall(data: Json) -> Stall:
    return Stall(data["target"], tuple(data["missing"]))


def dump_halt(halt: Halt, error: Json | None) -> Json:
    """`error` describes the failure's exception."""
    failure = halt.failure and [error, halt.failure.executor_id, halt.failure.message_type]
    return {"outcome": halt.outcome, "stalls": [asdict(stall) for stall in halt.stalls], "failure": failure}


def load_halt(data: Json, codec: Codec | None = None) -> Halt:
    failure = data["failure"] and Failure(revive_error(data["failure"][0], codec), *data["failure"][1:])
    return Halt(data["outcome"], tuple(map(_load_stall, data["stalls"])), failure)
