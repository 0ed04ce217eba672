"""A built workflow: its nodes and edges. Nothing here changes during a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Literal

from attrs import define, field, frozen

from twinflow._core.shape import generated_name, signature_of

if TYPE_CHECKING:
    from twinflow._core.actor import Actor
    from twinflow._core.policy import Policy
    from twinflow._core.rules import Rules

BUSY_TIMEOUT = 60.0
"""Seconds that a call waits for a session which is running."""

EdgeKind = Literal["direct", "fan_out", "multi_select", "switch", "fan_in", "input", "response"]
Wait = Literal["all", "taken"]
Designation = Literal["output", "intermediate"]
Condition = Callable[[Any], Any]
Selector = Callable[[Any, list[str]], Iterable[str] | Awaitable[Iterable[str]]]


@define(eq=False, weakref_slot=False)
class Node:
    """An executor's place in a graph. It has an actor, or a factory that makes one for each session."""

    id: str
    executor_type: type | GenericAlias
    actor: Actor | None
    is_pattern: bool = False
    """Each session gets its own copy of the actor's executor."""
    declared_types: tuple[Any, ...] = ()
    type_label: str | None = None
    factory: Callable[[str], Actor | Awaitable[Actor]] | None = None
    child: Graph | None = None
    port: tuple[Any, Any] | None = None
    dotnet_id: str | None = None
    """What .NET's telemetry calls it, if not by its id."""
    has_random_id: bool = False
    """Whether another process may call it otherwise, so that a store knows it by its place."""
    waits_for_rest: bool = False
    """As the start, it is given no input while other work is under way."""


@frozen
class Arm:
    """One branch of a conditional edge or a switch. The default has no condition."""

    condition: Condition | None
    targets: tuple[str, ...]


@define(eq=False, weakref_slot=False)
class Edge:
    """One `add_*` call of a builder. `index` is its place in the graph, or -1 if it leads in from outside."""

    index: int
    kind: EdgeKind
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    arms: tuple[Arm, ...] = ()
    selector: Selector | None = None
    wait: Wait = "all"
    label: str | None = None
    _members: frozenset[str] | None = field(default=None, init=False)

    def leads_to(self, executor_id: str) -> bool:
        if self._members is None:
            self._members = frozenset(self.targets)
        return executor_id in self._members


@define(eq=False)
class Graph:
    """`outputs` says whose yields reach the caller, and as what. None means that all do, as outputs."""

    id: str
    rules: Rules
    start: str
    nodes: Mapping[str, Node]
    edges: tuple[Edge, ...]
    outputs: Mapping[str, Designation] | None
    name: str | None = None
    description: str | None = None
    max_iterations: int | None = None
    strict: bool = False
    has_ports: bool = False
    busy_timeout: float = BUSY_TIMEOUT
    policies: Mapping[str, Policy] = field(factory=dict)
    allows_changes: bool = False
    """Whether it takes on the stored sessions of an earlier graph."""
    settings: object = None
    """The workflow's own telemetry settings, which the core does not read."""
    outgoing: dict[str, list[Edge]] = field(init=False)
    has_taken_joins: bool = field(init=False, default=False)
    _signature: str | None = field(init=False, default=None)
    _stored_signature: str | None = field(init=False, default=None)

    def __attrs_post_init__(self) -> None:
        outgoing = self.outgoing = {executor_id: [] for executor_id in self.nodes}
        for edge in self.edges:
            for source in edge.sources:
                outgoing[source].append(edge)
            if edge.wait == "taken":
                self.has_taken_joins = True

    @property
    def label(self) -> str:
        """The name, or one that follows from the graph's shape."""
        return self.name or generated_name(self.stored_signature)

    @property
    def signature(self) -> str:
        """A hash of the shape."""
        if self._signature is None:
            self._signature = signature_of(self)
        return self._signature

    @property
    def stored_signature(self) -> str:
        """Tells whether a stored session still fits. It is the same in every process, whatever the random ids are."""
        if self._stored_signature is None:
            ids = self.random_ids()
            self._stored_signature = signature_of(self, ids) if ids else self.signature
        return self._stored_signature

    def random_ids(self) -> list[str]:
        """In the order in which the builder met them, with those of sub-workflows."""
        ids = []
        for node in self.nodes.values():
            if node.has_random_id:
                ids.append(node.id)
            if node.child is not None:
                ids += node.child.random_ids()
        return list(dict.fromkeys(ids))

    def declared_types(self) -> Iterator[Any]:
        for node in self.nodes.values():
            yield from node.declared_types
            if node.child is not None:
                yield from node.child.declared_types()
