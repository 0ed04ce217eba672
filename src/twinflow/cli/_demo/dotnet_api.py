"""Order approval in the .NET API."""

from collections.abc import Callable

from twinflow.cli._demo import orders
from twinflow.cli._demo.orders import Check, PurchaseOrder, Review
from twinflow.dotnet import (
    BindAsExecutor,
    Executor,
    InProcessExecution,
    IWorkflowContext,
    RequestInfoEvent,
    RequestPort,
    Workflow,
    WorkflowBuilder,
    WorkflowErrorEvent,
    WorkflowOutputEvent,
)

SHARED = "shared"


class Receive(Executor[PurchaseOrder, PurchaseOrder]):
    async def HandleAsync(self, order: PurchaseOrder, context: IWorkflowContext) -> PurchaseOrder:
        await context.QueueStateUpdateAsync("order", order, SHARED)
        return order


class Assess(Executor[Check, Review | None]):
    """A barrier hands over its messages one by one, so they are gathered in state."""

    async def HandleAsync(self, check: Check, context: IWorkflowContext) -> Review | None:
        checks = [*await context.ReadOrInitStateAsync("checks", list), check]
        await context.QueueStateUpdateAsync("checks", checks)
        return orders.review(checks) if len(checks) == 2 else None


class Ship(Executor[Review, str]):
    async def HandleAsync(self, review: Review, context: IWorkflowContext) -> str:
        return f"{review.order.id} shipped"


class Settle(Executor[bool, str]):
    async def HandleAsync(self, approved: bool, context: IWorkflowContext) -> str:
        order: PurchaseOrder = await context.ReadStateAsync("order", SHARED)
        return f"{order.id} {'approved' if approved else 'declined'} by the manager"


def build() -> Workflow:
    receive, assess, ship, settle = Receive("receive"), Assess("assess"), Ship("ship"), Settle("settle")
    stock, credit = BindAsExecutor(orders.check_stock, "stock"), BindAsExecutor(orders.check_credit, "credit")
    manager = RequestPort.Create(Review, bool, "manager")
    return (
        WorkflowBuilder(receive)
        .WithName("order-approval")
        .AddFanOutEdge(receive, [stock, credit])
        .AddFanInBarrierEdge([stock, credit], assess)
        .AddSwitch(assess, lambda switch: switch.AddCase(lambda review: review.is_clean, ship).WithDefault(manager))
        .AddEdge(manager, settle)
        .WithOutputFrom(ship, settle)
        .WithOpenTelemetry()
        .Build()
    )


async def process(order: PurchaseOrder, ask_manager: Callable[[Review], bool]) -> list[str]:
    outputs = []
    async with InProcessExecution.RunAsync(build(), order) as run:
        while events := run.NewEvents:
            for event in events:
                match event:
                    case RequestInfoEvent(Request=request):
                        await run.ResumeAsync(request.CreateResponse(ask_manager(request.Data)))
                    case WorkflowOutputEvent(Data=output):
                        outputs.append(output)
                    case WorkflowErrorEvent(Exception=error):
                        raise error
    return outputs
