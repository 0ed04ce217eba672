"""Gets an executor ready for one session's turn, on a worker that keeps nothing of any session."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

from twinflow._core.actor import Actor
from twinflow._core.call import Call, hook_call
from twinflow._core.copying import duplicate
from twinflow._core.events import SilentEvents
from twinflow._core.graph import Graph, Node
from twinflow._core.messages import Message
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn, Writes
from twinflow._core.wire import Json
from twinflow.temporal._fields import Fields


class _Rerun(Call):
    """The call of a hook that has had its effects already. It reads, and all that it does is dropped."""

    def write(self, scope: str, key: str, value: Any) -> None: ...


def _aside(stage: Stage) -> Stage:
    aside = copy(stage)
    aside.events, aside.observer = SilentEvents(), None
    return aside


def rerun_call(stage: Stage, turn: Turn) -> Call:
    return _Rerun(_aside(stage), Turn(turn.executor_id, turn.step, [], []), Message(None, None, None, []))


class _Exclusive:
    """An instance that serves all of this process's sessions, one at a time, and starts each turn as it was made."""

    def __init__(self, node: Node, graph: Graph, declared: tuple[Any, ...]) -> None:
        assert node.actor is not None
        self._lock = asyncio.Lock()
        self.fields = Fields(node.actor.executor, declared)
        self._id, self._actor, self._graph = node.id, node.actor, graph
        self._blank: tuple[Any, Writes | None] | None = None

    @asynccontextmanager
    async def lent(self, stage: Stage) -> AsyncIterator[None]:
        actor = self._actor
        async with self._lock:
            if self._blank is None:
                call = self._call(stage, None)
                self._blank = (await actor.save(call) if actor.has_saved_fields else None, call.turn.writes)
            snapshot, writes = self._blank
            try:
                yield
            finally:
                try:
                    if actor.is_resettable:
                        await actor.reset()
                finally:
                    self.fields.reset()
                    # Hooks can save what no codec can, so only they can put that back.
                    if snapshot is not None:
                        await actor.restore(snapshot, self._call(stage, duplicate(writes)))

    def _call(self, stage: Stage, writes: Writes | None) -> Call:
        aside = _aside(stage)
        aside.graph, aside.state, aside.initialized = self._graph, self._graph.rules.state(), set()
        return hook_call(aside, Turn(self._id, 0, [], [], writes))


_EXCLUSIVE: WeakValueDictionary[int, _Exclusive] = WeakValueDictionary()
"""By the executor's id(), since several workers of one process may serve the same instance."""


class Instances:
    def __init__(self, graph: Graph) -> None:
        self._declared = tuple(dict.fromkeys(graph.declared_types()))
        self._needed: dict[str, list[_Exclusive]] = {}
        for node in graph.nodes.values():
            found = {}
            for inner, owner in _exclusive_nodes(node, graph):
                assert inner.actor is not None
                key = id(inner.actor.executor)
                found[key] = _EXCLUSIVE[key] = _EXCLUSIVE.get(key) or _Exclusive(inner, owner, self._declared)
            # One order for all, so that two sub-workflows that share instances cannot deadlock.
            self._needed[node.id] = [found[key] for key in sorted(found)]

    @asynccontextmanager
    async def held(self, executor_id: str, stage: Stage) -> AsyncIterator[None]:
        """Have to oneself the exclusive instances of an executor, or of the sub-workflow that it hosts."""
        async with AsyncExitStack() as loans:
            for instance in self._needed[executor_id]:
                await loans.enter_async_context(instance.lent(stage))
            yield

    async def wake(
        self, turn: Turn, stage: Stage, saved: Json | None, made: dict[int, Fields]
    ) -> Callable[[], Json | None]:
        """Set the executor up and give it its fields. The result, called after the turn, gives the next `saved`.

        `made` remembers the instances that factories have made for this turn.
        """
        actor, node = stage.actors[turn.executor_id], stage.graph.nodes[turn.executor_id]
        fields = self._fields_of(actor, node, made)
        if actor.has_turn_hooks:
            call = hook_call(stage, turn) if saved is None else rerun_call(stage, turn)
            await actor.initialize(call)
            call.is_open = False
        if fields is None:
            return lambda: {} if actor.has_turn_hooks else None
        resources = fields.current()
        if saved:
            fields.apply(saved)
        return lambda: fields.changes(turn.executor_id, resources)

    def _fields_of(self, actor: Actor, node: Node, made: dict[int, Fields]) -> Fields | None:
        """None if the executor has hooks for its fields, or has promised to keep nothing in them."""
        if actor.executor is None or actor.has_saved_fields:
            return None
        key = id(actor.executor)
        if key in _EXCLUSIVE:
            return _EXCLUSIVE[key].fields
        if node.factory is not None and key not in made:
            made[key] = Fields(actor.executor, self._declared)
        return made.get(key)


def _exclusive_nodes(node: Node, graph: Graph) -> Iterator[tuple[Node, Graph]]:
    if node.exclusive and node.actor is not None and node.actor.executor is not None:
        yield node, graph
    for inner in node.child.nodes.values() if node.child is not None else ():
        assert node.child is not None
        yield from _exclusive_nodes(inner, node.child)
