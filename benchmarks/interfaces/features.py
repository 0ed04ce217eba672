"""The same small workflows in both APIs. One of size n takes n steps, and gives the output 1."""

from dataclasses import dataclass
from typing import Any

import twinflow
from benchmarks.speed.workloads import COUNTS, records
from twinflow import WorkflowContext, dotnet, handler, response_handler

FEATURES = {
    "chain": "executors in a row",
    "loop": "one executor that sends to itself",
    "join": "a fan-out and a join",
    "nested": "sub-workflows in a row",
    "state": "a loop that reads and writes state",
    "step": "a loop with a recorded step",
    "request": "a loop that asks its caller",
    "payload": "a loop that passes on 10 kB",
}


@dataclass
class Parcel:
    left: int
    contents: dict[str, Any]


def input_of(feature, size):
    return Parcel(size, records(100)) if feature == "payload" else size


async def less_one(n):
    return n - 1


async def _go_on(left, ctx, message=None):
    COUNTS.invocations += 1
    await (ctx.send_message(message or left) if left else ctx.yield_output(1))


class Down(twinflow.Executor):
    @handler
    async def handle(self, n: int, ctx: WorkflowContext[int, int]) -> None:
        await _go_on(n - 1, ctx)


class Inner(twinflow.Executor):
    @handler
    async def handle(self, n: int, ctx: WorkflowContext[None, int]) -> None:
        COUNTS.invocations += 1
        await ctx.yield_output(n - 1)


class Gather(twinflow.Executor):
    @handler
    async def handle(self, parts: list[int], ctx: WorkflowContext[None, int]) -> None:
        await _go_on(parts[0] - len(parts), ctx)


class Stateful(twinflow.Executor):
    @handler
    async def handle(self, n: int, ctx: WorkflowContext[int, int]) -> None:
        ctx.set_state("left", left := ctx.get_state("left", n) - 1)
        await _go_on(left, ctx)


class Stepping(twinflow.Executor):
    @handler
    async def handle(self, n: int, ctx: WorkflowContext[int, int]) -> None:
        await _go_on(await ctx.step("less", less_one, n), ctx)


class Asking(twinflow.Executor):
    @handler
    async def handle(self, n: int, ctx: WorkflowContext) -> None:
        await ctx.request_info(n, int)

    @response_handler
    async def answered(self, n: int, answer: int, ctx: WorkflowContext[int, int]) -> None:
        await _go_on(answer - 1, ctx)


class Carrying(twinflow.Executor):
    @handler
    async def handle(self, parcel: Parcel, ctx: WorkflowContext[Parcel, int]) -> None:
        await _go_on(parcel.left - 1, ctx, Parcel(parcel.left - 1, parcel.contents))


def python_workflow(feature, size, store=None, profile=None):
    loops = {"loop": Down, "state": Stateful, "step": Stepping, "request": Asking, "payload": Carrying}
    if feature in loops:
        steps = [loops[feature]("loop")] * 2
    elif feature == "nested":
        children = [twinflow.WorkflowBuilder(start_executor=Inner("inner")) for _ in range(size - 1)]
        steps = [twinflow.WorkflowExecutor(child.build(), f"n{i}") for i, child in enumerate(children)] + [Down("last")]
    else:
        steps = [Down(f"n{i}") for i in range(size - 1)] + [(Gather if feature == "join" else Down)("last")]
    builder = twinflow.WorkflowBuilder(10**7, start_executor=steps[0], checkpoint_storage=store)
    if feature == "join":
        builder.add_fan_out_edges(steps[0], steps[1:-1]).add_fan_in_edges(steps[1:-1], steps[-1])
    else:
        builder.add_chain(steps)
    return (builder if profile is None else builder.with_open_telemetry(profile=profile)).build()


async def _dotnet_go_on(left, context, message=None):
    COUNTS.invocations += 1
    await (context.SendMessageAsync(message or left) if left else context.YieldOutputAsync(1))


@dotnet.SendsMessage(int)
@dotnet.YieldsOutput(int)
class DotnetDown(dotnet.Executor[int]):
    async def HandleAsync(self, message, context):
        await _dotnet_go_on(message - 1, context)


@dotnet.YieldsOutput(int)
class DotnetInner(dotnet.Executor[int]):
    async def HandleAsync(self, message, context):
        COUNTS.invocations += 1
        await context.YieldOutputAsync(message - 1)


class DotnetGather(DotnetDown):
    """A barrier hands over its messages one by one, so it counts them."""

    arrived = 0

    async def HandleAsync(self, message, context):
        self.arrived += 1
        if self.arrived == message:
            await _dotnet_go_on(0, context)


class DotnetStateful(DotnetDown):
    async def HandleAsync(self, message, context):
        left = await context.ReadStateAsync("left", default=message) - 1
        await context.QueueStateUpdateAsync("left", left)
        await _dotnet_go_on(left, context)


class DotnetStepping(DotnetDown):
    async def HandleAsync(self, message, context):
        await _dotnet_go_on(await context.StepAsync("less", less_one, message), context)


@dotnet.SendsMessage(Parcel)
@dotnet.YieldsOutput(int)
class DotnetCarrying(dotnet.Executor[Parcel]):
    async def HandleAsync(self, message, context):
        await _dotnet_go_on(message.left - 1, context, Parcel(message.left - 1, message.contents))


def dotnet_workflow(feature, size, profile=None):
    loops = {"loop": DotnetDown, "state": DotnetStateful, "step": DotnetStepping, "payload": DotnetCarrying}
    if feature in loops:
        steps = [last := loops[feature]("loop")] * 2
    elif feature == "request":
        port, last = dotnet.RequestPort.Create(int, int, "port"), DotnetDown("last")
        steps = [port, last, port]
    elif feature == "nested":
        inners = [DotnetInner("inner") for _ in range(size - 1)]
        children = [dotnet.WorkflowBuilder(inner).WithOutputFrom(inner).Build() for inner in inners]
        steps = [child.BindAsExecutor(f"n{i}") for i, child in enumerate(children)] + [last := DotnetDown("last")]
    else:
        last = (DotnetGather if feature == "join" else DotnetDown)("last")
        steps = [*(DotnetDown(f"n{i}") for i in range(size - 1)), last]
    builder = dotnet.WorkflowBuilder(steps[0]).WithOutputFrom(last)
    if feature == "join":
        builder.AddFanOutEdge(steps[0], steps[1:-1]).AddFanInBarrierEdge(steps[1:-1], last)
    else:
        builder.AddChain(steps[0], steps[1:], allowRepetition=True)
    return (builder if profile is None else builder.WithOpenTelemetry(profile=profile)).Build()
