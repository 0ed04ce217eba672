"""All that replay needs from inside the engine: a workflow's graph and store, and a say in who plays each turn."""

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, cast

import twinflow
from twinflow._core.actor import Actor
from twinflow._core.call import Call
from twinflow._core.execution import STAND_IN
from twinflow._core.graph import Graph
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn
from twinflow._telemetry.definitions import python_definition
from twinflow.dotnet._executor import ExecutorActor as DotnetActor
from twinflow.testing._play import AnyWorkflow
from twinflow.traces import Span

__all__ = [
    "PLAYING",
    "Actor",
    "Graph",
    "Scene",
    "build_span",
    "directing",
    "graph_of",
    "graphs_in",
    "has_store",
    "yielded_types",
]

PLAYING: ContextVar[str | None] = ContextVar("twinflow.replay.playing", default=None)
"""The id of the executor whose code is running."""


def graph_of(workflow: AnyWorkflow) -> Graph:
    return workflow._graph


def has_store(workflow: twinflow.Workflow) -> bool:
    return workflow._storage is not None


def yielded_types(actor: Actor) -> Iterable[Any]:
    """What its executor declares to yield."""
    if isinstance(actor, DotnetActor):
        return actor.protocol.yields
    return getattr(actor.executor, "workflow_output_types", ())


def graphs_in(graph: Graph, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Graph]]:
    """The graph and all that are nested in it, each with the path that leads to it."""
    yield path, graph
    for node in graph.nodes.values():
        if node.child is not None:
            yield from graphs_in(node.child, (*path, node.id))


def build_span(graph: Graph) -> Span:
    """What the `python` profile would have said of the build, which may have happened long before."""
    attributes = {"workflow.id": graph.id, "workflow.definition": json.dumps(python_definition(graph))}
    return Span("0" * 31 + "1", "0" * 15 + "1", None, 0, 0, name="workflow.build", attributes=attributes)


class Scene:
    """One message for a stub, and what the stub can do about it."""

    def __init__(self, value: Any, call: Call) -> None:
        self.executor, self.value, self._call = call.turn.executor_id, value, call
        self.step = call.turn.step
        self.result: Any = None
        """The last output. Under the .NET API a span shows an output only as the handler's return value."""

    def receivers_types(self) -> list[Any]:
        stage = self._call.stage
        return [
            item
            for edge in stage.graph.outgoing[self.executor]
            for target in edge.targets
            for accepted in stage.actors[target].accepted_types()
            for item in (_items(accepted) if edge.kind == "fan_in" and stage.graph.rules.joins_gather else [accepted])
        ]

    async def send(self, value: Any, target: str | None) -> None:
        if self._call.stage.graph.rules.routes_in_send:
            await self._call.send_and_route(value, target, may_go_nowhere=True)
        else:
            self._call.may_go_nowhere = True
            self._call.send(value, target)

    async def output(self, value: Any) -> None:
        context: twinflow.WorkflowContext[Any, Any] = twinflow.WorkflowContext(self._call)
        await context.yield_output(value)
        self.result = value


def _items(annotation: Any) -> tuple[Any, ...]:
    return getattr(annotation, "__args__", (Any,))


class Director(Protocol):
    def stub_for(self, executor_id: str, actor: Actor, attempt: int) -> Callable[[Scene], Awaitable[None]] | None:
        """Called before each turn. None lets the executor itself play."""


@contextmanager
def directing(director: Director) -> Iterator[None]:
    def choose(actor: Actor, turn: Turn, stage: Stage) -> Actor:
        stub = director.stub_for(turn.executor_id, actor, stage.attempt)
        return cast(Actor, _Announced(actor)) if stub is None else _Stub(stub)

    token = STAND_IN.set(choose)
    try:
        yield
    finally:
        STAND_IN.reset(token)


class _Stub(Actor):
    def __init__(self, play: Callable[[Scene], Awaitable[None]]) -> None:
        self._play = play

    async def handle(self, value: Any, call: Call) -> Any:
        await self._play(scene := Scene(value, call))
        return scene.result

    def accepted_types(self) -> tuple[Any, ...]:
        return ()


class _Announced:
    """An actor that sets `PLAYING`. Each turn has a context of its own, so nothing needs undoing."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._actor, name)

    def before_turn(self, call: Call) -> Awaitable[None]:
        PLAYING.set(call.turn.executor_id)
        return self._actor.before_turn(call)

    async def handle(self, value: Any, call: Call) -> Any:
        PLAYING.set(call.turn.executor_id)
        try:
            return await self._actor.handle(value, call)
        except SystemExit as error:  # It would end the replay with the handler's exit code, which may be 0.
            raise RuntimeError(f"The handler called exit({error.code!r}).") from error
