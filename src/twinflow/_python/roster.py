"""The executors that a builder has met, and their nodes."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from attrs import evolve

from twinflow._core.actor import Actor
from twinflow._core.graph import Node
from twinflow._python.executor import Executor
from twinflow._python.protocol import Protocol

Participant = Executor | Callable[[], Executor]
"""An executor, or a factory that makes one for each session."""


class Roster:
    def __init__(self) -> None:
        self.executors: dict[str, Executor] = {}
        self.protocols: dict[str, Protocol] = {}
        self.nodes: dict[str, Node] = {}
        self._stand_ins: dict[object, Executor] = {}
        """The executor that each factory made when it was first met."""

    def add(self, participant: Participant) -> str:
        if isinstance(participant, Executor):
            executor = participant
        else:
            executor = self._stand_ins.get(participant) if callable(participant) else None  # type: ignore[assignment]
            if executor is None:
                executor = self._stand_ins[participant] = _first_of(participant)
        try:
            executor_id = executor.id
        except AttributeError:
            raise ValueError(f"{type(executor).__name__}.__init__ must call super().__init__(id=...).") from None
        known = self.executors.get(executor_id)
        if known is None:
            protocol = self.protocols[executor_id] = executor._twinflow_protocol()
            node = executor._twinflow_node(protocol)
            self.executors[executor_id] = executor
            self.nodes[executor_id] = (
                node if isinstance(participant, Executor) else _made_by(participant, executor, node)
            )
        elif known is not executor:
            raise ValueError(f"Two different executors have the id {executor_id!r}. Give each an id of its own.")
        return executor_id

    def id_of(self, participant: Participant | str) -> str:
        """The id of a participant, without adding it."""
        if isinstance(participant, str):
            return participant
        if isinstance(participant, Executor):
            return participant.id
        stand_in = self._stand_ins.get(participant)
        return getattr(participant, "__name__", repr(participant)) if stand_in is None else stand_in.id


def _first_of(factory: Callable[[], Executor]) -> Executor:
    try:
        inspect.signature(factory).bind()
    except (TypeError, ValueError):
        raise TypeError(
            f"Expected an executor, or a factory that takes no arguments, but got {factory!r}. "
            "Make an instance of an Executor class, or decorate a function with @executor."
        ) from None
    return _checked(factory, factory())


def _checked(factory: object, made: object) -> Executor:
    if not isinstance(made, Executor):
        raise TypeError(f"The factory {factory!r} returned a {type(made).__name__}. It must return an Executor.")
    return made


def _made_by(factory: Callable[[], Executor], first: Executor, node: Node) -> Node:
    """The builder had to call the factory to learn the id and types, so that executor serves the first session."""
    unused = [first]

    def make(session_id: str) -> Actor:
        if unused:
            executor = unused.pop()
        else:
            executor = _checked(factory, factory())
            if executor is first and not first.shareable:
                raise ValueError(f"The factory of {first.id!r} returned the same instance twice. Make a new one.")
            if executor.id != first.id:
                raise ValueError(f"The factory of {first.id!r} then made {executor.id!r}. Keep to one id.")
        fresh = executor._twinflow_node(executor._twinflow_protocol())
        actor = fresh.actor if fresh.factory is None else fresh.factory(session_id)
        assert isinstance(actor, Actor)
        return actor

    return evolve(node, actor=None, exclusive=False, exclusive_in_child=None, factory=make)
