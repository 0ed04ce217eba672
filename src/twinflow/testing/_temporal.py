"""Plays a workflow on a Temporal server, with a worker of its own."""

from collections.abc import Iterable
from typing import Any

from twinflow import dotnet
from twinflow._local.ids import new_hex_id
from twinflow.temporal import RemoteRun, ServerError, WorkflowClient, WorkflowWorker, connect
from twinflow.testing._format import ScenarioError
from twinflow.testing._play import AnyWorkflow, Played


async def play_on_temporal(
    workflow: AnyWorkflow, message: Any, responses: Iterable[Any] = (), *, address: str
) -> Played:
    """As `play`, on the server at that address. Its other settings come from the `TEMPORAL_*` variables."""
    queue = f"twinflow-record-{new_hex_id()}"
    try:
        server = await connect(address)
        async with WorkflowWorker(server, workflow, task_queue=queue):
            return await _play(WorkflowClient(server, workflow, task_queue=queue), message, responses)
    except ServerError as error:
        raise ScenarioError(str(error)) from error


async def _play(client: WorkflowClient, message: Any, responses: Iterable[Any]) -> Played:
    played = Played()
    try:
        run = await client.start(message, streaming=True)
    except TypeError as error:
        played.fail(error)
        return played
    await _follow(run, played)
    for response in responses:
        if not (pending := await run.pending_requests()):
            break
        oldest = pending[0]
        try:
            await run.respond(
                {oldest.RequestId if isinstance(oldest, dotnet.ExternalRequest) else oldest.request_id: response}
            )
        except (ValueError, dotnet.InvalidOperationException) as error:
            played.fail(error)
            break
        await _follow(run, played)
    if await run.is_open():
        await run.cancel()
        await run.result()
    return played


async def _follow(run: RemoteRun, played: Played) -> None:
    try:
        async for event in run.events(in_order=True):
            (played.note_dotnet if isinstance(event, dotnet.WorkflowEvent) else played.note_python)(event)
    except ServerError:
        raise
    except Exception as error:
        played.fail(error)
    else:
        played.outcome = (await run.result()).outcome
