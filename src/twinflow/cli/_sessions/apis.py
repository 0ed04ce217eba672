"""What the commands do to a workflow's sessions, in the words of each API."""

from abc import ABC, abstractmethod
from typing import Any

from attrs import Factory, frozen

import twinflow
from twinflow import dotnet
from twinflow.cli._sessions.answers import read_answer
from twinflow.cli._sessions.stores import Store
from twinflow.cli._trace_options import BadInput


@frozen
class Ran:
    """How one run went."""

    id: str
    outcome: str
    outputs: list[Any] = Factory(list)
    error: BaseException | None = None


@frozen
class SavedSession:
    """A session between runs. `response_types`, and the data in `requests`, are by request id."""

    id: str
    status: str
    updated_at: object
    response_types: dict[str, Any]
    requests: dict[str, Any]


class Sessions(ABC):
    """One workflow's sessions in one store. A call that fails or is refused raises."""

    async def find(self, session_id: str) -> SavedSession:
        """Running a session that does not exist would do nothing, and hide the mistyped id."""
        if (found := await self._look_up(session_id)) is None:
            raise BadInput(f"This workflow has no session {session_id!r} in the store. `sessions list` gives the ids.")
        return found

    @abstractmethod
    async def _look_up(self, session_id: str) -> SavedSession | None: ...

    @abstractmethod
    async def answer(self, session: SavedSession, request_id: str, text: str) -> Ran: ...

    @abstractmethod
    async def resume(self, session_id: str) -> Ran: ...

    @abstractmethod
    async def end(self, session_id: str) -> None: ...

    @abstractmethod
    async def sweep(self) -> list[Ran]: ...


def sessions_of(workflow: twinflow.Workflow | dotnet.Workflow, store: Store) -> Sessions:
    return _Python(workflow, store) if isinstance(workflow, twinflow.Workflow) else _Dotnet(workflow, store)


class _Python(Sessions):
    def __init__(self, workflow: twinflow.Workflow, store: Store) -> None:
        self._workflow = workflow
        self._store = store

    async def _look_up(self, session_id: str) -> SavedSession | None:
        if (info := await self._workflow.session(session_id).info(checkpoint_storage=self._store)) is None:
            return None
        types = {request.request_id: request.response_type for request in info.requests}
        return SavedSession(
            info.id, info.status, info.updated_at, types, {each.request_id: each.data for each in info.requests}
        )

    async def answer(self, session: SavedSession, request_id: str, text: str) -> Ran:
        # If the request is not pending, the engine says why, or checks an answer that takes a failed one's place.
        wanted = session.response_types.get(request_id, Any)
        responses = {request_id: read_answer(text, wanted, session.requests.get(request_id))}
        return self._ran(
            await self._workflow.session(session.id).run(responses=responses, checkpoint_storage=self._store)
        )

    async def resume(self, session_id: str) -> Ran:
        return self._ran(await self._workflow.session(session_id).resume(checkpoint_storage=self._store))

    async def end(self, session_id: str) -> None:
        await self._workflow.session(session_id).end(checkpoint_storage=self._store)

    async def sweep(self) -> list[Ran]:
        return list(map(self._ran, await self._workflow.sweep(checkpoint_storage=self._store)))

    @staticmethod
    def _ran(result: twinflow.WorkflowRunResult) -> Ran:
        return Ran(result.session_id, result.outcome, result.get_outputs(), result.error)


class _Dotnet(Sessions):
    def __init__(self, workflow: dotnet.Workflow, store: Store) -> None:
        self._workflow = workflow
        self._manager = dotnet.CheckpointManager.CreateJson(store)
        self._ports: dict[str, dotnet.RequestPortInfo] = {}

    async def _look_up(self, session_id: str) -> SavedSession | None:
        if (info := await self._workflow.GetSessionAsync(session_id, self._manager)) is None:
            return None
        self._ports = {request.RequestId: request.PortInfo for request in info.Requests}
        types = {request_id: port.ResponseType for request_id, port in self._ports.items()}
        return SavedSession(
            info.Id, info.Status, info.UpdatedAt, types, {each.RequestId: each.Data for each in info.Requests}
        )

    async def answer(self, session: SavedSession, request_id: str, text: str) -> Ran:
        port = self._ports.get(request_id) or self._any_port(session, request_id)
        value = read_answer(text, port.ResponseType, session.requests.get(request_id))
        response = dotnet.ExternalRequest(port, request_id, None).CreateResponse(value)
        async with dotnet.InProcessExecution.OpenStreamingAsync(self._workflow, self._manager, session.id) as run:
            await run.SendResponseAsync(response)
            events = [event async for event in run.WatchStreamAsync(blockOnPendingRequest=False)]
            return self._raising(self._ran(run, events))

    def _any_port(self, session: SavedSession, request_id: str) -> dotnet.RequestPortInfo:
        """For a request that is not pending. Its answer can be checked only if all ports take the same type."""
        ports = list(self._workflow.ReflectPorts().values())
        if not ports or any(port.ResponseType != ports[0].ResponseType for port in ports):
            raise BadInput(f"Session {session.id!r} has no pending request {request_id!r}. `sessions show` lists them.")
        return ports[0]

    async def resume(self, session_id: str) -> Ran:
        async with dotnet.InProcessExecution.ResumeSessionAsync(self._workflow, session_id, self._manager) as run:
            return self._raising(self._ran(run, run.OutgoingEvents))

    async def end(self, session_id: str) -> None:
        run = await dotnet.InProcessExecution.OpenStreamingAsync(self._workflow, self._manager, session_id)
        await run.EndAsync()

    async def sweep(self) -> list[Ran]:
        return [self._ran(run, run.OutgoingEvents) for run in await self._workflow.SweepAsync(self._manager)]

    @staticmethod
    def _ran(run: dotnet.Run | dotnet.StreamingRun, events: list[dotnet.WorkflowEvent]) -> Ran:
        outputs = [event.Data for event in events if isinstance(event, dotnet.WorkflowOutputEvent)]
        error = next((event.Data for event in events if isinstance(event, dotnet.WorkflowErrorEvent)), None)
        if isinstance(error, dotnet.TargetInvocationException):
            error = error.__cause__ or error
        return Ran(run.SessionId, run.Outcome or "cancelled", outputs, error)

    @staticmethod
    def _raising(ran: Ran) -> Ran:
        if ran.error is not None:
            raise ran.error
        return ran
