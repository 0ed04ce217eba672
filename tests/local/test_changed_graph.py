"""With `allow_changed_graph`, sub-workflows and messages on their way find their place in the new graph."""

from typing import Never

import pytest

from twinflow import (
    Executor,
    InMemoryCheckpointStorage,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    executor,
    handler,
    response_handler,
)
from twinflow.checkpoints import ChangedGraphError


class Approve(Executor):
    @handler
    async def ask(self, order: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(order, bool, request_id="approval")

    @response_handler
    async def decided(self, order: str, approved: bool, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(f"{order} {approved}")


@executor
async def intake(order: str, ctx: WorkflowContext[str]) -> None:
    await ctx.send_message(order)


@executor
async def audit(order: str, ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(f"audited {order}")


@executor
async def ship(order: str, ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(f"shipped {order}")


def build(store, *edges):
    builder = WorkflowBuilder(name="orders", start_executor=intake, checkpoint_storage=store, allow_changed_graph=True)
    for source, target in edges:
        builder.add_edge(source, target)
    return builder.build()


def review():
    return WorkflowExecutor(
        WorkflowBuilder(start_executor=Approve("approve")).build(), "review", propagate_request=True
    )


async def test_a_sub_workflow_that_waits_goes_on_in_the_new_graph():
    store = InMemoryCheckpointStorage()
    await build(store, (intake, review())).session("s").run("tea")
    with pytest.raises(ChangedGraphError, match="'review' is gone"):
        await build(store, (intake, audit)).session("s").run(responses={"approval": True})
    after = build(store, (intake, audit), (intake, inner := review()), (inner, ship))
    assert (await after.session("s").run(responses={"approval": True})).get_outputs() == ["shipped tea True"]


async def test_a_message_on_its_way_keeps_its_target_though_its_edge_has_moved():
    store = InMemoryCheckpointStorage()
    await build(store, (intake, ship)).run("tea")
    _, sent, _ = await store.list_checkpoint_ids(workflow_name="orders")
    moved = build(store, (intake, audit), (intake, ship))
    assert (await moved.run(checkpoint_id=sent)).get_outputs() == ["shipped tea"]
    with pytest.raises(ChangedGraphError, match="the edge from 'intake' to 'ship' is gone"):
        await build(store, (intake, audit)).run(checkpoint_id=sent)
