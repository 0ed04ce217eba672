"""Under the `dotnet` profiles, an agent's executor has the id that .NET would give it: `{Name}_{Id}`."""

import hashlib
import re
from collections.abc import Mapping
from copy import copy
from typing import Any
from weakref import WeakKeyDictionary

from attrs import evolve

from twinflow._core.graph import Edge, Graph

Ids = Mapping[str, str]
"""By the id in the graph, for the executors that .NET calls otherwise."""

_GENERATED = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_ONE_ID = ("executor_id", "start_id", "source_id", "named_target")
_SEVERAL_IDS = ("sources", "targets", "dropped_targets", "stalled_joins", "stalled_sources")
_KNOWN: WeakKeyDictionary[Graph, Ids] = WeakKeyDictionary()


def dotnet_id(name: str | None, agent_id: str) -> str:
    if name and _GENERATED.fullmatch(agent_id):
        # .NET's would be 32 random digits. One trace may span several processes, which must agree on them.
        agent_id = hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
    return re.sub("[^0-9A-Za-z]+", "_", f"{name}_{agent_id}" if name else agent_id)


def dotnet_ids(graph: Graph) -> Ids:
    if (ids := _KNOWN.get(graph)) is None:
        ids = _KNOWN[graph] = {node.id: node.dotnet_id for node in graph.nodes.values() if node.dotnet_id}
    return ids


def respelled_facts(facts: Mapping[Any, Any], ids: Ids) -> dict[Any, Any]:
    changed = {fact: ids.get(facts[fact], facts[fact]) for fact in _ONE_ID if facts.get(fact)}
    changed |= {fact: _respelled(facts[fact], ids) for fact in _SEVERAL_IDS if facts.get(fact)}
    if "endpoints" in facts:
        edge, message = facts["endpoints"][0], copy(facts["endpoints"][1])
        message.source, message.target = (
            ids.get(message.source, message.source),
            ids.get(message.target, message.target),
        )
        changed["endpoints"] = _respelled_edge(edge, ids), message
    return {**facts, **changed}


def respelled_graph(graph: Graph) -> Graph:
    """For describing only. It cannot be run."""
    if not (ids := dotnet_ids(graph)):
        return graph
    return evolve(
        graph,
        start=ids.get(graph.start, graph.start),
        nodes={ids.get(key, key): evolve(node, id=ids.get(key, key)) for key, node in graph.nodes.items()},
        edges=tuple(_respelled_edge(edge, ids) for edge in graph.edges),
        outputs=graph.outputs and {ids.get(key, key): designation for key, designation in graph.outputs.items()},
    )


def _respelled_edge(edge: Edge, ids: Ids) -> Edge:
    return evolve(edge, sources=_respelled(edge.sources, ids), targets=_respelled(edge.targets, ids))


def _respelled(keys: tuple[str, ...], ids: Ids) -> tuple[str, ...]:
    return tuple(ids.get(key, key) for key in keys)
