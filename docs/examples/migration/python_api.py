"""Order approval in the Python API. It keeps to upstream's part of it, so it also runs on agent_framework."""

import asyncio
import tempfile
from typing import Never

import orders
from agent_framework import Message
from orders import Check, Order, Review

from twinflow import (
    AgentExecutor,
    AgentExecutorResponse,
    Case,
    CheckpointStorage,
    Default,
    Executor,
    FileCheckpointStorage,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    handler,
    register_checkpoint_type,
    response_handler,
)

# Only upstream needs this: twinflow finds the types in the handlers' annotations.
for message_type in (Order, Check, Review):
    register_checkpoint_type(message_type)


@executor
async def receive(order: Order, ctx: WorkflowContext[Order]) -> None:
    ctx.set_state("order", order)
    await ctx.send_message(order)


@executor
async def stock(order: Order, ctx: WorkflowContext[Check]) -> None:
    await ctx.send_message(orders.check_stock(order))


@executor
async def credit(order: Order, ctx: WorkflowContext[Check]) -> None:
    await ctx.send_message(orders.check_credit(order))


@executor
async def assess(checks: list[Check], ctx: WorkflowContext[Review]) -> None:
    await ctx.send_message(orders.review(ctx.get_state("order"), checks))


@executor
async def ship(review: Review, ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(f"{review.order.id} shipped")


@executor
async def brief(review: Review, ctx: WorkflowContext[Message]) -> None:
    await ctx.send_message(orders.prompt(review))


@executor
async def advise(reply: AgentExecutorResponse, ctx: WorkflowContext[str]) -> None:
    await ctx.send_message(reply.agent_response.text)


class Manager(Executor):
    @handler
    async def ask(self, advice: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(advice, bool)

    @response_handler
    async def pass_on(self, original_request: str, approved: bool, ctx: WorkflowContext[bool]) -> None:
        await ctx.send_message(approved)


@executor
async def settle(approved: bool, ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(f"{ctx.get_state('order').id} {'approved' if approved else 'declined'}")


def build(storage: CheckpointStorage | None = None) -> Workflow:
    advisor, manager = AgentExecutor(orders.advisor()), Manager(id="manager")
    return (
        WorkflowBuilder(name="orders", start_executor=receive, output_from=[ship, settle], checkpoint_storage=storage)
        .add_fan_out_edges(receive, [stock, credit])
        .add_fan_in_edges([stock, credit], assess)
        .add_switch_case_edge_group(assess, [Case(orders.is_clean, ship), Default(brief)])
        .add_chain([brief, advisor, advise, manager, settle])
        .build()
    )


async def process(order: Order, directory: str) -> list[str]:
    workflow = build(FileCheckpointStorage(directory))
    result = await workflow.run(order)
    if not result.get_request_info_events():
        return result.get_outputs()
    (request,), checkpoint_id = result.get_request_info_events(), workflow.get_last_checkpoint_id()

    # The answer may take days, so a new workflow takes it, from the checkpoint on disk.
    responses = {request.request_id: orders.manager_approves(request.data)}
    result = await build(FileCheckpointStorage(directory)).run(checkpoint_id=checkpoint_id, responses=responses)
    return result.get_outputs()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as checkpoints:
        for example in orders.EXAMPLES:
            print(*asyncio.run(process(example, checkpoints)))
