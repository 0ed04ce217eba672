"""Turns what the engine reports into the event classes of the .NET API."""

from collections.abc import Callable, Sequence
from typing import Any

from twinflow._core.call import Call
from twinflow._core.errors import StateConflictError
from twinflow._core.findings import Failure, Loss, Mishap, Notice
from twinflow._core.graph import Designation, Graph
from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._core.turn import Turn
from twinflow.dotnet import _events as events
from twinflow.dotnet._errors import InvalidOperationException, TargetInvocationException
from twinflow.dotnet._external import ExternalRequest
from twinflow.dotnet._ports import external_request

# Four events a superstep are much of its cost, and `__init__` would double that.
_blank = object.__new__


class DotnetEvents:
    emit: Callable[[events.WorkflowEvent], None]

    def __init__(self, graph: Graph) -> None:
        self.open_requests: dict[str, ExternalRequest] = {}
        self.checkpoints: list[events.CheckpointInfo] = []
        self._graph = graph
        self._first_steps: dict[str, int] = {}

    def run_started(self) -> None:
        self.emit(events.WorkflowStartedEvent())

    def run_failed(self, failure: Failure) -> None:
        error, executor_id = failure.error, failure.executor_id
        if executor_id is not None and self._graph.nodes[executor_id].child is not None:
            self.emit(events.SubworkflowErrorEvent(executor_id, error))
            return
        if failure.message_type is not None:
            text = f"The handler of {executor_id!r} for {failure.message_type} raised {error!r}"
            error = TargetInvocationException(text, error)
        elif isinstance(error, StateConflictError):
            error = InvalidOperationException(str(error))
        self.emit(events.WorkflowErrorEvent(error))

    def step_started(self, session: Session) -> None:
        event = _blank(events.SuperStepStartedEvent)
        event.StepNumber = session.step - 1
        sources = event._sources = [None] if session.held else []
        for inbox in [turn.inbox for turn in session.turns] if session.turns else session.inboxes.values():
            for message in inbox:
                sources.append(message.source)
        self.emit(event)

    def step_completed(self, session: Session, turns: Sequence[Turn], checkpoint_id: str | None) -> None:
        event = _blank(events.SuperStepCompletedEvent)
        number = event.StepNumber = session.step - 1
        activated, first_steps, wrote, checkpoint = [], self._first_steps, False, None
        for turn in turns:
            activated.append(turn.executor_id)
            if turn.executor_id not in first_steps:
                first_steps[turn.executor_id] = number
            if turn.writes:
                wrote = True
        if checkpoint_id is not None:
            checkpoint = events.CheckpointInfo(session.id, checkpoint_id)
            self.checkpoints.append(checkpoint)
        event._facts = (activated, first_steps, wrote, session.inboxes != {}, session.requests != {}, checkpoint)
        self.emit(event)

    def invoked(self, executor_id: str, value: Any) -> None:
        event = _blank(events.ExecutorInvokedEvent)
        event.ExecutorId = executor_id
        event.Data = value
        self.emit(event)

    def completed(self, call: Call, result: Any) -> None:
        event = _blank(events.ExecutorCompletedEvent)
        event.ExecutorId = call.turn.executor_id
        event.Data = result
        self.emit(event)

    def failed(self, call: Call, error: Exception) -> None:
        self.emit(events.ExecutorFailedEvent(call.turn.executor_id, error))

    def output(self, executor_id: str, value: Any, designation: Designation) -> events.WorkflowEvent:
        tags = () if designation == "output" else (events.OutputTag.Intermediate,)
        event = events.OUTPUT_EVENT_CLASSES.get(type(value), events.WorkflowOutputEvent)(value, executor_id, tags)
        self.emit(event)
        return event

    def requested(self, request: Request) -> events.WorkflowEvent:
        external = self.open_requests[request.id] = external_request(self._graph, request)
        self.emit(event := events.RequestInfoEvent(external))
        return event

    def warning(self, mishap: Mishap | Notice) -> None:
        if isinstance(mishap, Notice):
            self.emit(events.WorkflowWarningEvent(str(mishap)))
            return
        path = mishap.source if isinstance(mishap, Loss) else mishap.target
        outermost = self._graph.nodes.get(path.partition("/")[0])
        if path not in self._graph.nodes and outermost is not None:
            self.emit(events.SubworkflowWarningEvent(str(mishap), outermost.id))
        else:
            self.emit(events.WorkflowWarningEvent(str(mishap)))
