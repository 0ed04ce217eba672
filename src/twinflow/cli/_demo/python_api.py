"""Order approval in the Python API."""

from collections.abc import Callable
from typing import Never

from twinflow import (
    Case,
    Default,
    Executor,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    handler,
    response_handler,
)
from twinflow.cli._demo import orders
from twinflow.cli._demo.orders import Check, PurchaseOrder, Review


@executor
async def receive(order: PurchaseOrder, ctx: WorkflowContext[PurchaseOrder]) -> None:
    ctx.set_state("order", order)
    await ctx.send_message(order)


@executor
async def stock(order: PurchaseOrder, ctx: WorkflowContext[Check]) -> None:
    await ctx.send_message(orders.check_stock(order))


@executor
async def credit(order: PurchaseOrder, ctx: WorkflowContext[Check]) -> None:
    await ctx.send_message(orders.check_credit(order))


@executor
async def assess(checks: list[Check], ctx: WorkflowContext[Review]) -> None:
    """A fan-in hands over its messages as one list."""
    await ctx.send_message(orders.review(checks))


@executor
async def ship(review: Review, ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(f"{review.order.id} shipped")


class Manager(Executor):
    @handler
    async def ask(self, review: Review, ctx: WorkflowContext) -> None:
        await ctx.request_info(review, bool)

    @response_handler
    async def pass_on(self, review: Review, approved: bool, ctx: WorkflowContext[bool]) -> None:
        await ctx.send_message(approved)


@executor
async def settle(approved: bool, ctx: WorkflowContext[Never, str]) -> None:
    order: PurchaseOrder = ctx.get_state("order")
    await ctx.yield_output(f"{order.id} {'approved' if approved else 'declined'} by the manager")


def build() -> Workflow:
    manager = Manager(id="manager")
    return (
        WorkflowBuilder(name="order-approval", start_executor=receive)
        .add_fan_out_edges(receive, [stock, credit])
        .add_fan_in_edges([stock, credit], assess)
        .add_switch_case_edge_group(assess, [Case(lambda review: review.is_clean, ship), Default(manager)])
        .add_edge(manager, settle)
        .build()
    )


async def process(order: PurchaseOrder, ask_manager: Callable[[Review], bool]) -> list[str]:
    workflow = build()
    result = await workflow.run(order)
    while requests := result.get_request_info_events():
        result = await workflow.run(responses={request.request_id: ask_manager(request.data) for request in requests})
    return result.get_outputs()
