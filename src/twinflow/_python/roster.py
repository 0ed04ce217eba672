"""The executors that a builder has met, and their nodes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, cast

from attrs import evolve

from twinflow._agents import AgentLike, is_agent
from twinflow._core.actor import Actor
from twinflow._core.graph import Node
from twinflow._python.executor import Executor
from twinflow._python.handlers import DECLARATION
from twinflow._python.protocol import Protocol

Factory = Callable[[], Executor | AgentLike]
Participant = Executor | AgentLike | Factory
"""An executor, an agent, or a factory that makes one for each session."""


class Roster:
    def __init__(self) -> None:
        self.executors: dict[str, Executor] = {}
        self.protocols: dict[str, Protocol] = {}
        self.nodes: dict[str, Node] = {}
        self._stand_ins: dict[object, Executor] = {}
        """The wrapper of each agent, and the executor that each factory made when it was first met."""
        self._met: list[object] = []
        """Keeps their ids from being used again."""

    def add(self, participant: Participant) -> str:
        executor = participant if isinstance(participant, Executor) else self._stand_in(participant)
        try:
            executor_id = executor.id
        except AttributeError:
            raise ValueError(f"{type(executor).__name__}.__init__ must call super().__init__(id=...).") from None
        known = self.executors.get(executor_id)
        if known is None:
            _refuse_late_overrides(executor)
            protocol = self.protocols[executor_id] = executor._twinflow_protocol()
            node = executor._twinflow_node(protocol)
            if (history := executor._twinflow_exclusive()) is not None:
                self._refuse_shared(executor_id, history)
            self.executors[executor_id] = executor
            if executor is not participant and not is_agent(participant):
                node = _made_by(cast("Factory", participant), executor, node)
            self.nodes[executor_id] = node
        elif known is not executor:
            raise ValueError(f"Two different executors have the id {executor_id!r}. Give each an id of its own.")
        return executor_id

    def _refuse_shared(self, executor_id: str, history: object) -> None:
        for other in self.executors.values():
            if other._twinflow_exclusive() is history:
                raise ValueError(
                    f"{other.id!r} and {executor_id!r} were given the same session=, but each agent keeps a "
                    "conversation of its own. An edge passes the whole conversation on, so leave session= out, or "
                    "give each a copy.deepcopy of it to start from."
                )

    def _stand_in(self, participant: AgentLike | Factory) -> Executor:
        key = _key_of(participant)
        if key not in self._stand_ins:
            self._met.append(participant)
            self._stand_ins[key] = _checked(None, participant) if is_agent(participant) else _first_of(participant)
        return self._stand_ins[key]

    def id_of(self, participant: Participant | str) -> str:
        """The id of a participant, without adding it."""
        if isinstance(participant, str):
            return participant
        if isinstance(participant, Executor):
            return participant.id
        stand_in = self._stand_ins.get(_key_of(participant))
        return getattr(participant, "__name__", repr(participant)) if stand_in is None else stand_in.id


def _refuse_late_overrides(executor: Executor) -> None:
    """The class was checked when it was made, but a decorator or a constructor may have set such a method since."""
    for name in executor._twinflow_never_called:
        method = getattr(executor, name, None)
        function = getattr(method, "__func__", method)
        if function is None or function is Executor.can_handle or hasattr(function, DECLARATION):
            continue
        if callable(function) and not getattr(function, "__globals__", {}).get("__name__", "").startswith("twinflow."):
            raise TypeError(
                f"The {name} of executor {executor.id!r} would never run, since twinflow calls handlers directly. "
                "Move its work into a @handler, a decorator under @handler, or an edge's condition."
            )


def _key_of(participant: object) -> object:
    """An agent need not be hashable, and a bound method is a new object at each mention."""
    return participant if inspect.ismethod(participant) else id(participant)


def _first_of(factory: Any) -> Executor:
    try:
        inspect.signature(factory).bind()
    except (TypeError, ValueError):
        raise TypeError(
            f"Expected an executor, an agent, or a factory that takes no arguments, but got {factory!r}. "
            + _remedy(factory)
        ) from None
    return _checked(factory, factory())


def _remedy(given: object) -> str:
    if hasattr(given, "get_start_executor"):
        return "Wrap a workflow in WorkflowExecutor(workflow, id)."
    for base in type(given).__mro__:
        if base.__module__.startswith(("agent_framework._workflows.", "twinflow.dotnet.")):
            return f"It comes from {base.__module__.partition('._')[0]}: use the classes of twinflow."
    return "Make an instance of an Executor class, or decorate a function with @executor."


def _checked(factory: object, made: object) -> Executor:
    if isinstance(made, Executor):
        return made
    if is_agent(made):
        from twinflow._python.agents import AgentExecutor

        return AgentExecutor(made)
    raise TypeError(f"The factory {factory!r} returned a {type(made).__name__}. {_remedy(made)}")


def _made_by(factory: Factory, first: Executor, node: Node) -> Node:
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
        return actor.owning_fields() if fresh.is_pattern else actor

    return evolve(node, actor=None, is_pattern=False, factory=make)
