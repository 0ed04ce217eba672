"""Sessions that version 0.1 left waiting for a tool's approval."""

import shutil
from pathlib import Path

from tests.agents.paused import build
from twinflow import dotnet


async def test_a_paused_turn_goes_on_whole(api, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "fixtures" / "0.1", tmp_path / "copy")
    workflow, store, clerk = build(api, folder, paid := [])
    if api == "python":
        [request] = (await workflow.session(api).info()).requests
        await workflow.run(responses={request.request_id: request.data.to_function_approval_response(True)})
    else:
        async with dotnet.InProcessExecution.ResumeSessionAsync(workflow, api, dotnet.CheckpointManager(store)) as run:
            [request] = [event.Request for event in run.NewEvents if isinstance(event, dotnet.RequestInfoEvent)]
            await run.ResumeAsync(request.CreateResponse(request.Data.to_function_approval_response(True)))
    [prompt] = clerk.client.calls
    told = [content.text or content.type for message in prompt for content in message.contents]
    assert (told, paid) == (["Refund me.", "One moment.", "function_call", "function_result", "settled"], ["once"])
