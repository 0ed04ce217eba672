"""The ways to run a workflow to its end. Each answers a request with the request's own data, and gives the outputs."""

from twinflow.dotnet import InProcessExecution, RequestInfoEvent, WorkflowOutputEvent


def _sort(events, outputs):
    """Adds the outputs among these events, of either API, and gives the answers to their requests."""
    answers = {}
    for event in events:
        if isinstance(event, WorkflowOutputEvent):
            outputs.append(event.Data)
        elif isinstance(event, RequestInfoEvent):
            answers[event.Request.RequestId] = event.Request.Data
        elif (kind := getattr(event, "type", None)) == "output":
            outputs.append(event.data)
        elif kind == "request_info":
            answers[event.request_id] = event.data
    return answers


async def awaited(workflow, message):
    result = await workflow.run(message)
    while requests := result.get_request_info_events():
        result = await workflow.run(responses={each.request_id: each.data for each in requests})
    return result.get_outputs()


async def streamed(workflow, message):
    outputs, arguments = [], {"message": message}
    while arguments:
        events = [each async for each in workflow.run(**arguments, stream=True) if each.type in _WANTED]
        arguments = (answers := _sort(events, outputs)) and {"responses": answers}
    return outputs


_WANTED = ("output", "request_info")


async def dotnet_awaited(workflow, message, manager=None):
    async with InProcessExecution.RunAsync(workflow, message, manager) as run:
        while True:
            events = list(run.NewEvents)
            if not (requests := [each.Request for each in events if isinstance(each, RequestInfoEvent)]):
                return [each.Data for each in events if isinstance(each, WorkflowOutputEvent)]
            await run.ResumeAsync([each.CreateResponse(each.Data) for each in requests])


async def dotnet_streamed(workflow, message, manager=None):
    outputs = []
    async with InProcessExecution.RunStreamingAsync(workflow, message, manager) as run:
        async for event in run.WatchStreamAsync():
            if isinstance(event, WorkflowOutputEvent):
                outputs.append(event.Data)
            elif isinstance(event, RequestInfoEvent):
                await run.SendResponseAsync(event.Request.CreateResponse(event.Request.Data))
    return outputs


async def on_temporal(client, message, *, streams):
    outputs, run = [], await client.start(message)
    while answers := _sort([each async for each in run.events()] if streams else (await run.result()).events, outputs):
        await run.respond(answers)
    return outputs
