"""Gives a workflow of either API its inputs and answers, run by run, and keeps what it says back."""

from collections.abc import Awaitable, Callable
from typing import Any

from attrs import define, field

import twinflow
from twinflow import dotnet
from twinflow.checkpoints import InMemoryCheckpointStorage
from twinflow.testing._replay._engine import has_store


@define(eq=False)
class MadeRequest:
    executor: str
    data: Any
    response_type: Any
    handle: Any


@define
class ReplayCaller:
    as_recorded: Callable[[Any], Any]
    requests: list[MadeRequest] = field(factory=list, init=False)
    """All that were made, answered or not."""
    outputs: list[tuple[str, Any]] = field(factory=list, init=False)
    """Each with its executor. It is in a trace's form, as it was when its run ended."""
    error: BaseException | None = field(default=None, init=False)

    async def run(self, message: Any, answers: list[tuple[MadeRequest, Any]]) -> None:
        """Go on with the answers if there are any, and else with the message. With neither, try failed work again."""
        raise NotImplementedError

    async def cancel(self, requests: list[MadeRequest]) -> None:
        """Give up on these requests. Only the Python API can."""
        raise NotImplementedError

    async def end(self) -> None:
        """End the session for good."""
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError


class PythonReplayCaller(ReplayCaller):
    def __init__(self, workflow: twinflow.Workflow, as_recorded: Callable[[Any], Any]) -> None:
        super().__init__(as_recorded)
        self._session = workflow.session()
        self._store = InMemoryCheckpointStorage() if has_store(workflow) else None

    async def run(self, message: Any, answers: list[tuple[MadeRequest, Any]]) -> None:
        responses = {request.handle: value for request, value in answers} or None
        if message is None and responses is None:
            await self._follow(self._session.resume(checkpoint_storage=self._store))
        else:
            await self._follow(self._session.run(message, responses=responses, checkpoint_storage=self._store))

    async def end(self) -> None:
        await self._session.end(checkpoint_storage=self._store)

    async def cancel(self, requests: list[MadeRequest]) -> None:
        ids = [request.handle for request in requests]
        await self._follow(self._session.cancel_pending_requests(ids, checkpoint_storage=self._store))

    async def _follow(self, run: Awaitable[twinflow.WorkflowRunResult]) -> None:
        try:
            result = await run
        except Exception as error:
            self.error = error
            return
        given = (event for event in result if event.type in ("output", "intermediate"))
        self.outputs += [(event.executor_id or "", self.as_recorded(event.data)) for event in given]
        known = {request.handle for request in self.requests}
        self.requests += [
            MadeRequest(event.source_executor_id, event.data, event.response_type, event.request_id)
            for event in result.get_request_info_events()
            if event.request_id not in known
        ]

    async def close(self) -> None:
        await self._session.close()


class DotnetReplayCaller(ReplayCaller):
    def __init__(self, workflow: dotnet.Workflow, as_recorded: Callable[[Any], Any], takes_turns: bool) -> None:
        super().__init__(as_recorded)
        self._workflow, self._takes_turns = workflow, takes_turns
        self._run: dotnet.Run | None = None

    async def run(self, message: Any, answers: list[tuple[MadeRequest, Any]]) -> None:
        try:
            if self._run is None:
                self._run = await dotnet.InProcessExecution.RunAsync(self._workflow, message)
            elif answers:
                await self._run.ResumeAsync([request.handle.CreateResponse(value) for request, value in answers])
            else:
                await self._run.ResumeAsync([message, *[dotnet.TurnToken(emitEvents=True)] * self._takes_turns])
        except Exception as error:
            self.error = error
        for event in self._run.NewEvents if self._run else ():
            if isinstance(event, dotnet.RequestInfoEvent):
                request, port = event.Request, event.Request.PortInfo
                self.requests.append(MadeRequest(port.PortId, request.Data, port.ResponseType, request))
            elif isinstance(event, dotnet.WorkflowOutputEvent):
                self.outputs.append((event.ExecutorId, self.as_recorded(event.Data)))
            elif isinstance(event, dotnet.WorkflowErrorEvent):
                self.error = self.error or getattr(event.Exception, "InnerException", None) or event.Exception

    async def end(self) -> None:
        if self._run is not None:
            await self._run.EndAsync()

    async def close(self) -> None:
        if self._run is not None:
            await self._run.DisposeAsync()
