"""The same work through each interface and profile, against the awaited Python API."""

import twinflow
from benchmarks.speed.timing import interleave, print_head, print_row
from benchmarks.speed.workloads import COUNTS, Trial, install_tracing
from twinflow import WorkflowContext, dotnet, handler
from twinflow.dotnet import InProcessExecution, WorkflowOutputEvent
from twinflow.profiles import PROFILES

SIZES = {"chain": 50, "loop": 2000, "fan": 100}


class Down(twinflow.Executor):
    @handler
    async def handle(self, n: int, ctx: WorkflowContext[int, int]) -> None:
        COUNTS.invocations += 1
        await (ctx.send_message(n - 1) if n > 1 else ctx.yield_output(n))


@dotnet.SendsMessage(int)
@dotnet.YieldsOutput(int)
class DotnetDown(dotnet.Executor[int]):
    async def HandleAsync(self, message, context):
        COUNTS.invocations += 1
        await (context.SendMessageAsync(message - 1) if message > 1 else context.YieldOutputAsync(message))


def python_workflow(shape, size, profile=None):
    """`fan` has no join, which hands over one list in one API and many messages in the other."""
    steps = [Down(f"n{i}") for i in range(1 if shape == "loop" else size)]
    builder = twinflow.WorkflowBuilder(10**7, start_executor=steps[0])
    if shape == "fan":
        builder.add_fan_out_edges(steps[0], steps[1:])
    else:
        builder.add_chain(steps * 2 if shape == "loop" else steps)
    return (builder if profile is None else builder.with_open_telemetry(profile=profile)).build()


def dotnet_workflow(shape, size, profile=None):
    steps = [DotnetDown(f"n{i}") for i in range(1 if shape == "loop" else size)]
    builder = dotnet.WorkflowBuilder(steps[0]).WithOutputFrom(steps)
    if shape == "fan":
        builder.AddFanOutEdge(steps[0], steps[1:])
    else:
        builder.AddChain(steps[0], steps if shape == "loop" else steps[1:], allowRepetition=True)
    return (builder if profile is None else builder.WithOpenTelemetry(profile=profile)).Build()


async def awaited(workflow, message):
    return (await workflow.run(message)).get_outputs()


async def streamed(workflow, message):
    return [event.data async for event in workflow.run(message, stream=True) if event.type == "output"]


async def dotnet_awaited(workflow, message):
    async with InProcessExecution.RunAsync(workflow, message) as run:
        return [event.Data for event in run.NewEvents if isinstance(event, WorkflowOutputEvent)]


async def dotnet_streamed(workflow, message):
    async with InProcessExecution.RunStreamingAsync(workflow, message) as run:
        return [event.Data async for event in run.WatchStreamAsync() if isinstance(event, WorkflowOutputEvent)]


INTERFACES = {
    "awaited": (python_workflow, awaited),
    "streamed": (python_workflow, streamed),
    ".NET RunAsync": (dotnet_workflow, dotnet_awaited),
    ".NET streaming": (dotnet_workflow, dotnet_streamed),
}


def workload(interface, shape, size, profile=None):
    build, run = INTERFACES[interface]
    message, outputs = (2, size - 1) if shape == "fan" else (size, 1)

    def trial(_):
        workflow = build(shape, size, profile)
        return Trial(lambda: run(workflow, message), [1] * outputs, size)

    return trial


async def _compare(title, columns, make, budget):
    print_head(title, "workload", f"{columns[0]}, µs a step", *columns[1:])
    for shape, size in SIZES.items():
        seconds, _ = await interleave({column: make(column, shape, size) for column in columns}, budget)
        base, *others = seconds.values()
        print_row(shape, f"{base / size * 1e6:.1f}", *(f"{other / base:.2f}" for other in others))


async def across_interfaces(budget, only):
    await _compare("Untraced, against the awaited Python API", list(INTERFACES), workload, budget)
    install_tracing("twinflow", "traced")
    await _compare("Traced, against the awaited Python API", list(INTERFACES), workload, budget)
    profiles = ["python", *(name for name in PROFILES if name != "python")]
    await _compare(
        "Traced, against the python profile",
        profiles,
        lambda profile, shape, size: workload("awaited", shape, size, profile),
        budget,
    )
