"""A program for mypy. Each ignored line is a mistake that it must catch, or strict mode reports the comment."""

from typing import Never, assert_type

from twinflow import (
    Case,
    Default,
    Executor,
    ResponseStream,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowRunResult,
    dotnet,
    executor,
    handler,
    response_handler,
)
from twinflow.observability import enable_instrumentation


class Ask(Executor):
    @handler
    async def ask(self, total: int, ctx: WorkflowContext[int]) -> None:
        await ctx.send_message(total)
        await ctx.send_message("text")  # type: ignore[arg-type]
        await ctx.yield_output(total)  # type: ignore[arg-type]

    @response_handler
    async def answered(self, total: int, approved: bool, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output("done")


@executor(id="log")
async def log(total: int, ctx: WorkflowContext) -> None:
    ctx.logger.info("seen", total=total)


async def python_api() -> None:
    enable_instrumentation(profile="dotnet", disable_message_send=True)
    enable_instrumentation(disable_sends=True)  # type: ignore[call-arg]
    ask = Ask("ask", shareable=True)
    builder = WorkflowBuilder(start_executor=ask, output_from=[ask]).with_open_telemetry(enable_sensitive_data=True)
    builder.add_switch_case_edge_group(ask, [Case(lambda total: total > 5, log), Default(lambda: Ask("other"))])
    builder.add_fan_in_edges([ask, log], ask, wait="any")  # type: ignore[arg-type]
    workflow = builder.build()
    assert_type(await workflow.run(1), WorkflowRunResult)
    assert_type(workflow.session().run(responses={"id": True}, stream=True), ResponseStream)
    async for event in workflow.run(1, stream=True):
        assert_type(event.executor_id, str | None)


@dotnet.SendsMessage(int)
class Measure(dotnet.Executor[str]):
    async def HandleAsync(self, message: str, context: dotnet.IWorkflowContext) -> None:
        await context.SendMessageAsync(len(message))


async def dotnet_api() -> None:
    measure, port = Measure("measure"), dotnet.RequestPort.Create(int, bool, "port")
    builder = dotnet.WorkflowBuilder(measure).AddEdge(measure, port).WithOutputFrom(measure)
    workflow = builder.WithOpenTelemetry(dotnet.WorkflowTelemetryOptions(EnableSensitiveData=True)).Build()
    assert_type(await dotnet.InProcessExecution.RunAsync(workflow, "hi"), dotnet.Run)
    async with dotnet.InProcessExecution.RunStreamingAsync(workflow, "hi") as run:
        async for event in run.WatchStreamAsync():
            if isinstance(event, dotnet.RequestInfoEvent):
                assert_type(event.Request.TryGetDataAs(int), int | None)
                await run.SendResponseAsync(True)  # type: ignore[arg-type]
