"""Checks on the shape of a graph that both builders make."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from twinflow._core.errors import GraphConnectivityError
from twinflow._core.graph import Graph, Wait

MAX_NESTING = 32
"""A sub-workflow runs on its parent's stack, so depth must stay well inside Python's recursion limit."""


def check_wait(wait: str) -> Wait:
    if wait == "all":
        return "all"
    if wait == "taken":
        return "taken"
    raise ValueError(f"A join waits for 'all' of its sources or for those 'taken', but got wait={wait!r}.")


def check_executor_id(executor_id: object) -> None:
    if not isinstance(executor_id, str) or not executor_id:
        raise ValueError(f"An executor needs a non-empty string as its id, but got {executor_id!r}.")


def check_distinct(executor_ids: Sequence[str], role: str) -> None:
    if len(set(executor_ids)) != len(executor_ids):
        repeated = Counter(executor_ids).most_common(1)[0][0]
        raise ValueError(f"Executor {repeated!r} is listed twice among the {role}. List it once.")


def check_nesting(child: Graph, child_id: str) -> None:
    level, depth = {child}, 0
    while level:
        depth += 1
        level = {node.child for graph in level for node in graph.nodes.values() if node.child is not None}
    if depth > MAX_NESTING:
        raise ValueError(f"Sub-workflow {child_id!r} would nest workflows over {MAX_NESTING} deep. Flatten some.")


def distances_from_start(graph: Graph) -> dict[str, int]:
    distances = {graph.start: 0}
    frontier = [graph.start]
    for source in frontier:
        for edge in graph.outgoing[source]:
            for target in edge.targets:
                if target not in distances:
                    distances[target] = distances[source] + 1
                    frontier.append(target)
    return distances


def check_reachable(graph: Graph) -> None:
    reached = distances_from_start(graph)
    if len(reached) < len(graph.nodes):
        unreachable = [repr(executor_id) for executor_id in graph.nodes if executor_id not in reached]
        raise GraphConnectivityError(
            f"These executors are unreachable from the start executor {graph.start!r}: {', '.join(unreachable)}. "
            "Add an edge that leads to them, or remove them."
        )


def check_callable(function: Any, role: str) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"{role} must be a function, but got {function!r}.")
    checked: Callable[..., Any] = function
    return checked


def check_storage(storage: object) -> None:
    if storage is not None and not hasattr(storage, "save"):
        raise TypeError(f"checkpoint_storage must be a store, not {storage!r}. Wrap a path in FileCheckpointStorage().")


def check_session_id(session_id: object) -> str:
    if not isinstance(session_id, str) or not session_id:
        raise ValueError(f"A session id must be a non-empty string, but got {session_id!r}.")
    try:
        session_id.encode()
    except UnicodeEncodeError:
        raise ValueError(f"The session id {session_id!a} holds half of a surrogate pair, which is no text.") from None
    return session_id
