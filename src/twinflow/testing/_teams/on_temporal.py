"""Plays an agent scenario on a Temporal server, with a worker of its own."""

from contextlib import AsyncExitStack
from functools import partial

from temporalio.client import Client

from twinflow._local.ids import new_hex_id
from twinflow.temporal import RemoteRun, ServerError, WorkflowClient, WorkflowWorker, connect
from twinflow.testing._capture import SpanCapture
from twinflow.testing._format import Json, ScenarioError
from twinflow.testing._teams import record_team
from twinflow.testing._teams.building import Team
from twinflow.testing._teams.callers import Caller, Given, Received


async def record_on_temporal(team: Team, capture: SpanCapture, address: str) -> Json:
    """Under the .NET API, agents always stream there, as they do with `RunAsync`."""
    if team.scenario.get("as_agent"):
        raise ScenarioError("A workflow that is an agent runs in its caller's process, and not on Temporal.")
    try:
        server = await connect(address)
    except ServerError as error:
        raise ScenarioError(str(error)) from error
    return await record_team(team, capture, partial(_TemporalCaller, server))


class _TemporalCaller(Caller):
    def __init__(self, server: Client, team: Team) -> None:
        super().__init__(team)
        self._server, self._queue = server, f"twinflow-record-{new_hex_id()}"
        self._session = WorkflowClient(server, self.workflow, task_queue=self._queue).session(new_hex_id())
        self._cleanup: AsyncExitStack | None = None

    async def give(self, given: Given, received: Received) -> None:
        if self._cleanup is None:
            self._cleanup = AsyncExitStack()
            await self._cleanup.enter_async_context(WorkflowWorker(self._server, self.workflow, task_queue=self._queue))
            self._cleanup.push_async_callback(self._session.end)
        run: RemoteRun = self._session
        if isinstance(given, str):
            run = await self._session.send(given, streaming=self.streams)
        else:
            await run.respond({request.id: value for request, value in given})
        async for event in run.events(in_order=True):
            received.note(event)

    async def close(self) -> None:
        if self._cleanup is not None:
            await self._cleanup.aclose()
