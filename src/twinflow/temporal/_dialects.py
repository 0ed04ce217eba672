"""A workflow of either API, as the client and the worker need it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from twinflow import dotnet
from twinflow._core.actor import Actor
from twinflow._core.events import EventSink
from twinflow._core.findings import Halt
from twinflow._core.messages import Request
from twinflow._local.coercion import checked_response
from twinflow._local.engine import Engine
from twinflow._local.ids import new_hex_id
from twinflow._local.live import LiveSession
from twinflow._python.events import WorkflowErrorDetails, WorkflowEvent, WorkflowEventSource, WorkflowRunState
from twinflow._python.sink import PythonEvents, request_event
from twinflow._python.workflow import Workflow
from twinflow.checkpoints import Codec
from twinflow.dotnet._ports import external_request
from twinflow.dotnet._sink import DotnetEvents
from twinflow.dotnet._turn_token import opening_inputs

AnyWorkflow = Workflow | dotnet.Workflow
Emit = Callable[[Any], None]


class Dialect(ABC):
    """`actors` and `codec` are there after `prepare`. The actors tell which types they take, and play no turn."""

    event_types: tuple[type, ...]
    """Declared to the codec, for the events that handlers make themselves."""
    raises_failures: bool
    """Otherwise a failure is an event, and a wrong input is refused before a run starts."""
    takes_arguments = False
    """Whether a run has arguments for its agents."""
    actors: Mapping[str, Actor]
    codec: Codec

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.graph = engine.graph
        self.tools: dict[str, Any] = {}
        """Those that a worker has been given, by name."""

    async def prepare(self) -> None:
        if not hasattr(self, "codec"):
            # A factory may not declare its types until it has been called.
            live = LiveSession(self.engine, new_hex_id())
            await live.make_actors()
            self.actors = {key: live.describer(key) for key in self.graph.nodes}
            self.codec = Codec(dict.fromkeys([*self.graph.declared_types(), *self.event_types]))

    def inputs(self, message: Any) -> list[Any]:
        """What the start executor is sent for this input."""
        return [message]

    @abstractmethod
    def sink(self, emit: Emit) -> tuple[EventSink, Callable[[Halt], None]]:
        """The API's event sink, and what tells it of the halt."""

    @abstractmethod
    def show(self, request: Request) -> Any: ...

    @abstractmethod
    def answer(self, request: Request, value: Any) -> Any:
        """The message that answers the request, if the value has the type that it asks for."""


class _Python(Dialect):
    event_types = (WorkflowEvent, WorkflowEventSource, WorkflowRunState, WorkflowErrorDetails)
    raises_failures = takes_arguments = True

    def sink(self, emit: Emit) -> tuple[EventSink, Callable[[Halt], None]]:
        events = PythonEvents()
        events.emit, events.graph = emit, self.graph
        return events, events.run_halted

    def show(self, request: Request) -> Any:
        return request_event(request)

    def answer(self, request: Request, value: Any) -> Any:
        return checked_response(request.id, request.response_type, value)


class _Dotnet(Dialect):
    event_types = (dotnet.WorkflowEvent, dotnet.OutputTag)
    raises_failures = False

    def inputs(self, message: Any) -> list[Any]:
        return opening_inputs(self.actors[self.graph.start], message)

    def sink(self, emit: Emit) -> tuple[EventSink, Callable[[Halt], None]]:
        events = DotnetEvents(self.graph)
        events.emit = emit
        return events, lambda halt: None if halt.failure is None else events.run_failed(halt.failure)

    def show(self, request: Request) -> Any:
        return external_request(self.graph, request)

    def answer(self, request: Request, value: Any) -> Any:
        return external_request(self.graph, request).CreateResponse(value)


def dialect_of(workflow: AnyWorkflow) -> Dialect:
    if isinstance(workflow, Workflow):
        return _Python(workflow._engine)
    if isinstance(workflow, dotnet.Workflow):
        return _Dotnet(workflow._engine)
    raise TypeError(f"Expected a built workflow of either API, but got a {type(workflow).__name__}. Build it first.")
