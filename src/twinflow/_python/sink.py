"""Turns what the engine reports into `WorkflowEvent`s."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from twinflow._core.call import Call
from twinflow._core.copying import IMMUTABLE, Snapshot
from twinflow._core.findings import Halt, Mishap, Notice
from twinflow._core.graph import Designation, Graph
from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._core.turn import Turn
from twinflow._python.events import WorkflowErrorDetails, WorkflowEvent, WorkflowEventSource, WorkflowRunState
from twinflow._telemetry.gateway import TELEMETRY

Event = WorkflowEvent[Any]

# Four events a superstep are much of its cost, and `__init__` would triple that.
_blank = object.__new__


class _SnapshotEvent(WorkflowEvent[Any]):
    """Its data is copied back only if somebody looks."""

    snapshot: Snapshot | list[Any]

    @cached_property
    def data(self) -> Any:
        return self.snapshot.read() if isinstance(self.snapshot, Snapshot) else read_all(self.snapshot)


def read_all(values: list[Any]) -> list[Any]:
    return [value.read() if type(value) is Snapshot else value for value in values]


def request_event(request: Request) -> Event:
    return WorkflowEvent.request_info(request.id, request.executor_id, request.data, request.response_type)


def error_details(error: Exception, executor_id: str | None, graph: Graph | None) -> WorkflowErrorDetails:
    """Front ends pass events on to browsers, so an exception's text is sensitive data."""
    is_shown = TELEMETRY.shows_sensitive_data(graph, executor_id)
    return WorkflowErrorDetails.from_exception(error, include_sensitive_data=is_shown, executor_id=executor_id)


class PythonEvents:
    """Events go three ways, so that a run can pick out what its result keeps."""

    emit: Callable[[Event], None]
    has_asked = False
    graph: Graph | None = None
    """Whose setting says whether events may hold an exception's text. With none, the global one does."""

    def emit_result(self, event: Event) -> None:
        """For outputs, requests and warnings."""
        self.emit(event)

    def emit_lifecycle(self, event: Event) -> None:
        """For `started` and `status`."""
        self.emit(event)

    def checkpointed(self, checkpoint_id: str) -> None: ...

    def run_started(self) -> None:
        event = _blank(WorkflowEvent)
        event.type = "started"
        self.emit_lifecycle(event)
        self._status(WorkflowRunState.IN_PROGRESS)

    def run_halted(self, halt: Halt) -> None:
        if halt.failure is not None:
            details = error_details(halt.failure.error, halt.failure.executor_id, self.graph)
            self.emit(WorkflowEvent("failed", details=details, origin=WorkflowEventSource.FRAMEWORK))
            self._status(WorkflowRunState.FAILED)
        elif halt.outcome == "waiting":
            self._status(WorkflowRunState.IDLE_WITH_PENDING_REQUESTS)
        else:
            self._status(WorkflowRunState.IDLE)

    def _status(self, state: WorkflowRunState) -> None:
        event = _blank(WorkflowEvent)
        event.type = "status"
        event.state = state
        self.emit_lifecycle(event)

    def step_started(self, session: Session) -> None:
        event = _blank(WorkflowEvent)
        event.type = "superstep_started"
        event.iteration = session.step
        self.emit(event)

    def step_completed(self, session: Session, turns: Sequence[Turn], checkpoint_id: str | None) -> None:
        event = _blank(WorkflowEvent)
        event.type = "superstep_completed"
        event.iteration = session.step
        if checkpoint_id is not None:
            self.checkpointed(checkpoint_id)
        self.emit(event)

    def invoked(self, executor_id: str, value: Any) -> None:
        event: Any
        if type(value) in IMMUTABLE or self._keeps_input(executor_id):
            event = _blank(WorkflowEvent)
            event.data = value
        else:
            event = _blank(_SnapshotEvent)
            event.snapshot = Snapshot(value)
        event.type = "executor_invoked"
        event.executor_id = executor_id
        self.emit(event)

    def _keeps_input(self, executor_id: str) -> bool:
        """Whether it is one of our own executors that never changes a message. A subclass may."""
        node = None if self.graph is None else self.graph.nodes.get(executor_id)
        return node is not None and "_twinflow_keeps_input" in vars(node.executor_type)

    def completed(self, call: Call, result: Any) -> None:
        values = []
        for message in call.sent:
            values.append(message.value)
        event: Any
        if call.yielded is None:
            event = _blank(WorkflowEvent)
            event.data = values or None
        else:
            event = _blank(_SnapshotEvent)
            event.snapshot = values + call.yielded
        event.type = "executor_completed"
        event.executor_id = call.turn.executor_id
        self.emit(event)

    def failed(self, call: Call, error: Exception) -> None:
        executor_id = call.turn.executor_id
        event = WorkflowEvent.executor_failed(executor_id, error_details(error, executor_id, call.stage.graph))
        event.origin = WorkflowEventSource.FRAMEWORK
        self.emit(event)

    def output(self, executor_id: str, value: Any, designation: Designation) -> Event:
        event = _blank(WorkflowEvent)
        event.data = value
        event.type = designation
        event.executor_id = executor_id
        self.emit_result(event)
        return event

    def requested(self, request: Request) -> Event:
        self.emit_result(event := request_event(request))
        if not self.has_asked:
            self.has_asked = True
            self._status(WorkflowRunState.IN_PROGRESS_PENDING_REQUESTS)
        return event

    def warning(self, mishap: Mishap | Notice) -> None:
        self.emit_result(WorkflowEvent("warning", str(mishap), origin=WorkflowEventSource.FRAMEWORK))
