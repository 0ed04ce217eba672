"""One description of a workflow, run under either API."""

from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import twinflow
from twinflow import dotnet


async def forward(value, ctx):
    await ctx.send(value)


async def finish(value, ctx):
    await ctx.output(value)


async def fail(value, ctx):
    raise ValueError(f"cannot take {value}")


class PythonApi:
    """An edge is (source, target), (source, target, condition), (source, [targets]) or ([sources], target)."""

    name = "python"

    def step(self, id, behave, takes=object):
        async def handle(value, ctx):
            await behave(
                value,
                SimpleNamespace(send=ctx.send_message, output=ctx.yield_output, store=store_in(ctx), logger=ctx.logger),
            )

        def store_in(ctx):
            async def store(key, value):
                ctx.set_state(key, value)

            return store

        return twinflow.FunctionExecutor(handle, id, input=takes, output=Any, workflow_output=Any)

    def asker(self, id):
        """Asks its message as a question, and sends the answer on."""

        class Asker(twinflow.Executor):
            @twinflow.handler
            async def ask(self, question: str, ctx: twinflow.WorkflowContext) -> None:
                await ctx.request_info(question, str)

            @twinflow.response_handler
            async def answered(self, question: str, answer: str, ctx: twinflow.WorkflowContext[str]) -> None:
                await ctx.send_message(answer)

        return Asker(id, shareable=True)

    def nested(self, id, workflow):
        return twinflow.WorkflowExecutor(workflow, id, propagate_request=True)

    def pass_requests_up(self, host):
        return []

    def build(self, start, edges=(), *, name=None, outputs=None, policy=None, **telemetry):
        builder = twinflow.WorkflowBuilder(
            start_executor=start, name=name, max_iterations=10**6, **({"output_from": outputs} if outputs else {})
        )
        for source, target, *condition in edges:
            if isinstance(source, list):
                builder.add_fan_in_edges(source, target)
            elif isinstance(target, list):
                builder.add_fan_out_edges(source, target)
            else:
                builder.add_edge(source, target, *condition)
        if policy:
            builder.with_policy(**policy)
        return (builder.with_open_telemetry(**telemetry) if telemetry else builder).build()

    async def run(self, workflow, value, *, checkpoints=False):
        """A run that has reached its first halt."""
        storage = twinflow.InMemoryCheckpointStorage() if checkpoints else None
        run = SimpleNamespace(outputs=[], error=None, requests=[])

        async def go(*message, **arguments):
            try:
                result = await workflow.run(*message, checkpoint_storage=storage, **arguments)
            except Exception as error:
                run.error = error
            else:
                run.outputs += result.get_outputs()
                run.requests = result.get_request_info_events()

        run.answer = lambda answer: go(responses={request.request_id: answer for request in run.requests})
        await go(value)
        return run


class DotnetApi:
    name = "dotnet"

    def step(self, id, behave, takes=object):
        async def handle(value, context):
            await behave(
                value,
                SimpleNamespace(
                    send=context.SendMessageAsync,
                    output=context.YieldOutputAsync,
                    store=context.QueueStateUpdateAsync,
                    logger=context.Logger,
                ),
            )

        return dotnet.BindAsExecutor(handle, id, messageType=takes, sentMessageTypes=[object], outputTypes=[object])

    def asker(self, id):
        return dotnet.RequestPort.Create(str, str, id)

    def nested(self, id, workflow):
        return workflow.BindAsExecutor(id)

    def pass_requests_up(self, host):
        port = self.asker("outer port")
        return [(host, port, lambda value: isinstance(value, dotnet.ExternalRequest)), (port, host)]

    def build(self, start, edges=(), *, name=None, outputs=None, policy=None, **telemetry):
        builder = dotnet.WorkflowBuilder(start)
        for source, target, *condition in edges:
            if isinstance(source, list):
                builder.AddFanInBarrierEdge(source, target)
            elif isinstance(target, list):
                builder.AddFanOutEdge(source, target)
            else:
                builder.AddEdge(source, target, *condition)
        if policy:
            builder.WithPolicy(**policy)
        if name:
            builder.WithName(name)
        if outputs:
            builder.WithOutputFrom(*outputs)
        if telemetry:
            profile = telemetry.pop("profile", None)
            options = {key.title().replace("_", ""): value for key, value in telemetry.items()}
            builder.WithOpenTelemetry(dotnet.WorkflowTelemetryOptions(**options), profile=profile)
        return builder.Build()

    async def run(self, workflow, value, *, checkpoints=False):
        manager = dotnet.CheckpointManager.CreateInMemory() if checkpoints else None
        handle = await dotnet.InProcessExecution.RunAsync(workflow, value, manager)
        run = SimpleNamespace(outputs=[], error=None, requests=[])

        async def read():
            events = handle.NewEvents
            run.outputs += [event.Data for event in events if isinstance(event, dotnet.WorkflowOutputEvent)]
            run.requests = [event.Request for event in events if isinstance(event, dotnet.RequestInfoEvent)]
            run.error = next((event.Data for event in events if isinstance(event, dotnet.WorkflowErrorEvent)), None)
            if not run.requests:
                await handle.DisposeAsync()

        async def answer(answer):
            await handle.ResumeAsync([request.CreateResponse(answer) for request in run.requests])
            await read()

        run.answer = answer
        await read()
        return run


APIS = [PythonApi(), DotnetApi()]


def chain(api, *behaviours, **settings):
    """Steps with the ids a, b, c and so on. "ask" stands for one that asks."""
    ids = "abcdefgh"
    steps = [
        api.asker(id) if each == "ask" else api.step(id, each, str) for id, each in zip(ids, behaviours, strict=False)
    ]
    return api.build(steps[0], pairwise(steps), outputs=steps[-1:], **settings)


def diamond(api, width, **settings):
    split, join = api.step("split", forward), api.step("join", finish)
    workers = [api.step(f"worker{number}", forward) for number in range(width)]
    return api.build(split, [(split, workers), (workers, join)], outputs=[join], **settings)
