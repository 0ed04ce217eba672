"""Runs a built workflow of either API to its end, answering its requests one at a time."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from attrs import Factory, define, field

import twinflow
from twinflow import dotnet
from twinflow.traces._facts._model import Outcome

AnyWorkflow = twinflow.Workflow | dotnet.Workflow

Answerer = Callable[[Sequence[Any]], tuple[int, Any] | None]
"""Given the data of the pending requests, oldest first, says which to answer and with what. None stops the play."""

_ENGINES_TYPES = ("executor_invoked", "executor_completed", "executor_failed", "warning", "error")
_PYTHON_FIELDS = ("type", "data", "origin", "state", "details", "executor_id", "iteration")


@define
class Played:
    """What the caller of a workflow saw, from its input to its last halt."""

    outputs: list[Any] = Factory(list)
    requests: list[Any] = Factory(list)
    """The data of each request."""
    events: list[tuple[str, str | None]] = Factory(list)
    """Each event's type, and its executor if it has one."""
    error: Exception | None = None
    outcome: Outcome | None = None
    custom_events: list[Any] = Factory(list)
    """The data of each event that a handler added, and each intermediate output that is not an agent's."""
    output_calls: list[tuple[str | None, int]] = Factory(list)
    """For each output, its executor and which of that one's calls gave it."""
    _calls: Counter[str | None] = field(factory=Counter, init=False, repr=False)

    def note_python(self, event: twinflow.WorkflowEvent[Any]) -> None:
        """Add an event of the Python API."""
        asks = event.type == "request_info"
        self.events.append((event.type, event.source_executor_id if asks else event.executor_id))
        if asks:
            self.requests.append(event.data)
        elif event.type == "executor_invoked":
            self._calls[event.executor_id] += 1
        elif event.type == "output":
            self._note_output(event.data, event.executor_id)
        elif event.type == "intermediate" or (event.origin == "EXECUTOR" and event.type not in _ENGINES_TYPES):
            self._note_custom(event.data, event, _PYTHON_FIELDS)

    def note_dotnet(self, event: dotnet.WorkflowEvent) -> None:
        """Add an event of the .NET API."""
        executor = getattr(event, "ExecutorId", None) or getattr(event, "SubworkflowId", None)
        if isinstance(event, dotnet.RequestInfoEvent):
            executor = event.Request.PortInfo.PortId
            self.requests.append(event.Request.Data)
        elif isinstance(event, dotnet.ExecutorInvokedEvent):
            self._calls[executor] += 1
        elif isinstance(event, dotnet.WorkflowOutputEvent) and not event.IsIntermediate():
            self._note_output(event.Data, executor)
        elif isinstance(event, dotnet.WorkflowErrorEvent):
            self.fail(event.Exception)
        elif isinstance(event, dotnet.WorkflowOutputEvent) or _is_users(event):
            self._note_custom(event.Data, event, ("Data", "ExecutorId", "Tags"))
        self.events.append((type(event).__name__, executor))

    def _note_output(self, data: Any, executor: str | None) -> None:
        self.outputs.append(data)
        self.output_calls.append((executor, self._calls[executor]))

    def _note_custom(self, data: Any, event: object, usual: Sequence[str]) -> None:
        """An event's class may keep its content in fields of its own."""
        own = {name: value for name, value in vars(event).items() if name not in usual and not name.startswith("_")}
        if type(data).__name__ not in ("AgentResponse", "AgentResponseUpdate"):
            self.custom_events.append(data if not own else own if data is None else {**own, "data": data})

    def fail(self, error: Exception) -> None:
        """Mark the run as failed. The first error is kept."""
        self.error, self.outcome = self.error or error, "failed"


def _is_users(event: dotnet.WorkflowEvent) -> bool:
    return type(event) is dotnet.WorkflowEvent or not type(event).__module__.startswith("twinflow.")


def oldest_first(responses: Iterable[Any]) -> Answerer:
    left = deque(responses)
    return lambda pending: (0, left.popleft()) if left else None


async def play(workflow: AnyWorkflow, message: Any, responses: Iterable[Any] = ()) -> Played:
    """Stream a run. Whenever it halts, the oldest pending request gets the next response. A failure is not raised."""
    return await converse(workflow, message, oldest_first(responses))


async def converse(workflow: AnyWorkflow, message: Any, answer: Answerer) -> Played:
    """As `play`, with any way to answer. What `answer` raises is the caller's own fault, so that is raised."""
    side = _DotnetSide(workflow) if isinstance(workflow, dotnet.Workflow) else _PythonSide(workflow)
    played = side.played
    step = side.start(message)
    try:
        while True:
            try:
                await step
            except Exception as error:
                played.fail(error)
            choice = answer([data for _, data in side.pending]) if side.pending and not played.error else None
            if choice is None:
                return played
            step = side.respond(side.pending.pop(choice[0])[0], choice[1])
    finally:
        await side.close()


class _PythonSide:
    def __init__(self, workflow: twinflow.Workflow) -> None:
        self.played = Played()
        self.pending: list[tuple[Any, Any]] = []
        self._workflow = workflow
        self._session_id: str | None = None

    async def start(self, message: Any) -> None:
        await self._read(self._workflow.run(message, stream=True))

    async def respond(self, request_id: Any, value: Any) -> None:
        await self._read(self._workflow.run(responses={request_id: value}, stream=True))

    async def _read(self, stream: twinflow.ResponseStream) -> None:
        async for event in stream:
            self.played.note_python(event)
            if event.type == "request_info":
                self.pending.append((event.request_id, event.data))
        # Upstream's workflows can be played too, and they have neither outcomes nor sessions.
        if isinstance(self._workflow, twinflow.Workflow):
            result = await stream.get_final_response()
            self.played.outcome, self._session_id = result.outcome, result.session_id

    async def close(self) -> None:
        if self._session_id is not None:
            await self._workflow.session(self._session_id).close()


class _DotnetSide:
    def __init__(self, workflow: dotnet.Workflow) -> None:
        self.played = Played()
        self.pending: list[tuple[Any, Any]] = []
        self._workflow = workflow
        self._run: dotnet.StreamingRun | None = None

    async def start(self, message: Any) -> None:
        self._run = await dotnet.InProcessExecution.RunStreamingAsync(self._workflow, message)
        await self._watch(self._run)

    async def respond(self, request: Any, value: Any) -> None:
        assert self._run is not None
        await self._run.SendResponseAsync(request.CreateResponse(value))
        await self._watch(self._run)

    async def _watch(self, run: dotnet.StreamingRun) -> None:
        async for event in run.WatchStreamAsync(blockOnPendingRequest=False):
            self.played.note_dotnet(event)
            if isinstance(event, dotnet.RequestInfoEvent):
                self.pending.append((event.Request, event.Request.Data))
        self.played.outcome = run.Outcome

    async def close(self) -> None:
        if self._run is not None:
            await self._run.DisposeAsync()
