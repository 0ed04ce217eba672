"""What all sessions of one built workflow share."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from twinflow._core.actor import Actor
from twinflow._core.graph import Graph, Node
from twinflow._core.inertness import is_inert
from twinflow._core.observer import Telemetry
from twinflow._core.patterns import Pattern, borrowed_fields
from twinflow._core.shape import lasting_name, outline_of
from twinflow._core.stand_ins import make_stand_in

if TYPE_CHECKING:
    from twinflow._core.session_wire import SessionWire
    from twinflow._core.wire import Codec, Json

_BARE_SIZE = 4
"""Either API's `Executor` sets three attributes, and its pattern is the fourth."""


class Engine:
    """`saves_input` says whether a new message gets a checkpoint of its own, as under upstream's Python API."""

    _allowed_types: tuple[object, ...] = ()

    checkpointed_steps = 0
    """How many of a turn's recorded steps get a checkpoint each. The rest get a journal entry."""

    def __init__(self, graph: Graph, telemetry: Telemetry, *, saves_input: bool) -> None:
        self.graph = graph
        self.telemetry = telemetry
        self.saves_input = saves_input
        self.shared_actors: dict[str, Actor] = {}
        self.patterns: dict[str, Actor] = {}
        self._inert: dict[str, type] = {}
        self.made_per_session: list[Node] = []
        self.has_policies = bool(graph.policies)
        stateful = {}
        for node in graph.nodes.values():
            if node.actor is None:
                self.made_per_session.append(node)
                self.has_policies |= _has_policies(node.child)
            elif node.is_pattern:
                pattern = node.actor.origin = Pattern.of(node.actor.executor)
                pattern.executor_id, self.patterns[node.id] = node.id, node.actor
                if is_inert(cls := type(node.actor.executor)) and not node.actor.is_resettable:  # type: ignore[arg-type]
                    self._inert[node.id] = cls
                if not self.is_bare(node.id):
                    make_stand_in(node.actor.executor)
                    stateful[node.id] = node.actor.executor
            else:
                self.shared_actors[node.id] = node.actor
        self.borrowed = borrowed_fields(stateful) if len(stateful) > 1 else {}

    def is_bare(self, executor_id: str) -> bool:
        """Whether a pattern has no fields and cannot gain any, so that all sessions can share it."""
        executor = self.patterns[executor_id].executor
        return type(executor) is self._inert.get(executor_id) and len(executor.__dict__) <= _BARE_SIZE

    def for_store(self, store: object) -> Engine:
        """This engine or, for a store that allows further types, a twin whose codecs know those too."""
        if not (allowed := getattr(store, "allowed_types", ())):
            return self
        if allowed not in self._twins:
            twin = self._twins[allowed] = type(self)(self.graph, self.telemetry, saves_input=self.saves_input)
            twin._allowed_types = allowed
        return self._twins[allowed]

    @cached_property
    def _twins(self) -> dict[tuple[object, ...], Engine]:
        return {}

    @cached_property
    def name(self) -> str:
        """What a store files the sessions under."""
        return lasting_name(self.graph.label, self.graph.stored_signature)

    @cached_property
    def identity(self) -> Json:
        """For all that is stored: what this process calls the executors that another may call otherwise."""
        return {"random_ids": ids} if (ids := self.graph.random_ids()) else {}

    @cached_property
    def outline(self) -> list[str]:
        return outline_of(self.graph)

    @cached_property
    def codec(self) -> Codec:
        from twinflow.checkpoints import Codec

        return Codec(dict.fromkeys([*self.graph.declared_types(), *self._allowed_types]))

    @cached_property
    def open_codec(self) -> Codec:
        from twinflow.checkpoints import OpenCodec

        return OpenCodec(dict.fromkeys([*self.graph.declared_types(), *self._allowed_types]))

    @cached_property
    def wire(self) -> SessionWire:
        from twinflow._core.session_wire import SessionWire

        return SessionWire(self.graph, self.codec, self.open_codec)


def _has_policies(graph: Graph | None) -> bool:
    return graph is not None and (bool(graph.policies) or any(_has_policies(n.child) for n in graph.nodes.values()))
