"""Turns what the engine reports into the event classes of the .NET API."""

from collections.abc import Callable, Sequence
from typing import Any

from twinflow._core.call import Call
from twinflow._core.errors import StateConflictError
from twinflow._core.findings import Failure, Loss, Mishap
from twinflow._core.graph import Designation, Graph
from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._core.turn import Turn
from twinflow.dotnet import _events as events
from twinflow.dotnet._errors import InvalidOperationException, TargetInvocationException
from twinflow.dotnet._external import ExternalRequest
from twinflow.dotnet._ports import external_request


class DotnetEvents:
    def __init__(self, graph: Graph, emit: Callable[[events.WorkflowEvent], None]) -> None:
        self.emit = emit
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
            text = f"The handler of {executor_id!r} for {failure.message_type} raised {type(error).__name__}."
            error = TargetInvocationException(text, error)
        elif isinstance(error, StateConflictError):
            error = InvalidOperationException(str(error))
        self.emit(events.WorkflowErrorEvent(error))

    def step_started(self, session: Session) -> None:
        self.emit(events.SuperStepStartedEvent(session.step - 1, session.inboxes))

    def step_completed(self, session: Session, turns: Sequence[Turn], checkpoint_id: str | None) -> None:
        for turn in turns:
            self._first_steps.setdefault(turn.executor_id, turn.step)
        checkpoint = None
        if checkpoint_id is not None:
            checkpoint = events.CheckpointInfo(session.id, checkpoint_id)
            self.checkpoints.append(checkpoint)
        rest = (bool(session.inboxes), bool(session.requests), checkpoint)
        self.emit(events.SuperStepCompletedEvent(session.step - 1, turns, self._first_steps, rest))

    def invoked(self, executor_id: str, value: Any) -> None:
        self.emit(events.ExecutorInvokedEvent(executor_id, value))

    def completed(self, call: Call, result: Any) -> None:
        self.emit(events.ExecutorCompletedEvent(call.turn.executor_id, result))

    def failed(self, call: Call, error: Exception) -> None:
        self.emit(events.ExecutorFailedEvent(call.turn.executor_id, error))

    def output(self, executor_id: str, value: Any, designation: Designation) -> None:
        tags = () if designation == "output" else (events.OutputTag.Intermediate,)
        self.emit(events.WorkflowOutputEvent(value, executor_id, tags))

    def requested(self, request: Request) -> None:
        external = self.open_requests[request.id] = external_request(self._graph, request)
        self.emit(events.RequestInfoEvent(external))

    def warning(self, mishap: Mishap) -> None:
        path = mishap.source if isinstance(mishap, Loss) else mishap.target
        host = self._graph.nodes.get(path.partition("/")[0])
        if path not in self._graph.nodes and host is not None:
            self.emit(events.SubworkflowWarningEvent(str(mishap), host.id))
        else:
            self.emit(events.WorkflowWarningEvent(str(mishap)))
