"""Order approval in the .NET API, as it would be ported from C# line by line."""

import asyncio
import tempfile

import orders
from agent_framework import Message
from orders import Check, Order, Review

from twinflow.dotnet import (
    AIAgentHostOptions,
    BindAsExecutor,
    CheckpointManager,
    Executor,
    FileSystemJsonCheckpointStore,
    InProcessExecution,
    IWorkflowContext,
    RequestInfoEvent,
    RequestPort,
    Run,
    SendsMessage,
    TurnToken,
    Workflow,
    WorkflowBuilder,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
)

SHARED = "shared"


class Receive(Executor[Order, Order]):
    async def HandleAsync(self, order: Order, context: IWorkflowContext) -> Order:
        await context.QueueStateUpdateAsync("order", order, SHARED)
        return order


@SendsMessage(Review)
class Assess(Executor[Check]):
    async def HandleAsync(self, check: Check, context: IWorkflowContext) -> None:
        checks = [*await context.ReadOrInitStateAsync("checks", list), check]
        await context.QueueStateUpdateAsync("checks", checks)
        if len(checks) == 2:
            await context.SendMessageAsync(orders.review(await context.ReadStateAsync("order", SHARED), checks))


def ship(review: Review) -> str:
    return f"{review.order.id} shipped"


@SendsMessage(Message, TurnToken)
class Brief(Executor[Review]):
    async def HandleAsync(self, review: Review, context: IWorkflowContext) -> None:
        await context.SendMessageAsync(orders.prompt(review))
        await context.SendMessageAsync(TurnToken())


def advise(messages: list[Message]) -> str:
    return messages[-1].text


async def settle(approved: bool, context: IWorkflowContext) -> str:
    order = await context.ReadStateAsync("order", SHARED)
    return f"{order.id} {'approved' if approved else 'declined'}"


def build() -> Workflow:
    receive, assess, brief = Receive("receive"), Assess("assess"), Brief("brief")
    stock, credit = BindAsExecutor(orders.check_stock, "stock"), BindAsExecutor(orders.check_credit, "credit")
    shipper, settler = BindAsExecutor(ship, "ship"), BindAsExecutor(settle, "settle")
    advisor = BindAsExecutor(orders.advisor(), options=AIAgentHostOptions(ForwardIncomingMessages=False))
    manager = RequestPort.Create(str, bool, "manager")
    return (
        WorkflowBuilder(receive)
        .WithName("orders")
        .AddFanOutEdge(receive, [stock, credit])
        .AddFanInBarrierEdge([stock, credit], assess)
        .AddSwitch(assess, lambda switch: switch.AddCase(orders.is_clean, shipper).WithDefault(brief))
        .AddChain(brief, [advisor, BindAsExecutor(advise, "advise"), manager, settler])
        .WithOutputFrom(shipper, settler)
        .WithOpenTelemetry()
        .Build()
    )


def data_of(run: Run, kind: type[WorkflowEvent]) -> list:
    for event in run.OutgoingEvents:
        if isinstance(event, WorkflowErrorEvent):
            raise event.Exception
    return [event.Data for event in run.OutgoingEvents if isinstance(event, kind)]


async def process(order: Order, directory: str) -> list[str]:
    checkpoints = CheckpointManager.CreateJson(FileSystemJsonCheckpointStore(directory))
    async with InProcessExecution.RunAsync(build(), order, checkpoints) as run:
        if not data_of(run, RequestInfoEvent):
            return data_of(run, WorkflowOutputEvent)
        checkpoint = run.LastCheckpoint

    # The answer may take days, so a new workflow takes it, from the checkpoint on disk.
    checkpoints = CheckpointManager.CreateJson(FileSystemJsonCheckpointStore(directory))
    async with InProcessExecution.ResumeAsync(build(), checkpoint, checkpoints) as run:
        (request,) = data_of(run, RequestInfoEvent)
        await run.ResumeAsync(request.CreateResponse(orders.manager_approves(request.Data)))
        return data_of(run, WorkflowOutputEvent)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for example in orders.EXAMPLES:
            print(*asyncio.run(process(example, directory)))
