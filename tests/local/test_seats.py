"""Sessions that take turns on one executor instance each find their own fields."""

import asyncio
from typing import Never

import pytest

from tests.twins import Flow, output, run
from twinflow import (
    Executor,
    InMemoryCheckpointStorage,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowException,
    dotnet,
    handler,
    response_handler,
)
from twinflow._python import sessions


class Clerk(Executor):
    @handler
    async def ask(self, order: str, ctx: WorkflowContext) -> None:
        self.order = order
        await ctx.request_info(order, bool, request_id=order)

    @response_handler
    async def approve(self, order: str, approved: bool, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(self.order)


class SlottedClerk(Clerk):
    __slots__ = ("order",)


class HookedClerk(Clerk):
    restore_fails = False

    async def on_checkpoint_save(self):
        return {"order": self.order}

    async def on_checkpoint_restore(self, state):
        if self.restore_fails:
            raise OSError
        self.order = state["order"]


async def approved(workflow, order, **arguments):
    return (await workflow.run(responses={order: True}, **arguments)).get_outputs()


@pytest.mark.parametrize("clerk", [Clerk, SlottedClerk])
async def test_sessions_that_wait_in_a_store_get_their_fields_back(clerk, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_WAITING_IN_MEMORY", 1)
    workflow = WorkflowBuilder(start_executor=clerk("a"), checkpoint_storage=InMemoryCheckpointStorage()).build()
    tea, *_ = [await workflow.run(order) for order in ("tea", "milk", "water")]
    assert await approved(workflow, "tea", checkpoint_id=tea.checkpoint_id) == ["tea"]
    assert [await approved(workflow, order) for order in ("milk", "water")] == [["milk"], ["water"]]


async def test_a_session_whose_fields_were_never_saved_does_not_get_anothers():
    storage = InMemoryCheckpointStorage()

    def build():
        return WorkflowBuilder(name="shop", start_executor=Clerk("a"), checkpoint_storage=storage).build()

    await build().run("tea")
    restarted = build()
    await restarted.run("milk")
    with pytest.raises(AttributeError, match="order"):
        await approved(restarted, "tea")


async def test_a_restore_that_failed_is_tried_again():
    clerk = HookedClerk("a")
    workflow = WorkflowBuilder(start_executor=clerk).build()
    await workflow.run("tea")
    await workflow.run("milk")
    clerk.restore_fails = True
    with pytest.raises(OSError):  # noqa: PT011
        await approved(workflow, "tea")
    clerk.restore_fails = False
    assert [await approved(workflow, order) for order in ("tea", "milk")] == [["tea"], ["milk"]]


async def test_an_instance_with_hooks_in_two_workflows_keeps_their_runs_apart():
    class Looping(HookedClerk):
        @handler
        async def ask(self, order: str, ctx: WorkflowContext[str, str]) -> None:
            if order == "again":
                await ctx.yield_output(self.order)
            else:
                self.order = order
                await ctx.send_message("again")

    async def pause(message, ctx):
        await asyncio.sleep(0)
        await ctx.send(message)

    clerk = Looping("a")
    runs = [Flow("python").node("a", clerk).step("b", pause).chain("a", "b", "a").run(n) for n in ("tea", "milk")]
    assert [ran.outputs for ran in await asyncio.gather(*runs)] == [["tea"], ["milk"]]


async def test_a_handler_that_would_wait_for_its_own_instance_is_told_so():
    class Recursive(Executor):
        @handler
        async def go(self, n: int, ctx: WorkflowContext) -> None:
            await WorkflowBuilder(start_executor=self).build().run(n)

    with pytest.raises(WorkflowException, match="would wait for itself"):
        await asyncio.wait_for(WorkflowBuilder(start_executor=Recursive("a")).build().run(1), 5)


async def test_one_sub_workflow_serves_two_hosts_in_turn(api):
    async def slow(message, ctx):
        await asyncio.sleep(0)
        await ctx.output(message)

    inner = Flow(api, "x").step("x", slow, shareable=False).build()
    flow = Flow(api).nest("b", inner).nest("c", inner).step("d", output).fan_out("a", "bc").join("bc", "d")
    assert (await flow.run(1)).outputs == [1, 1]


async def test_a_run_waits_for_the_last_ones_reset():
    class Basket(dotnet.Executor, dotnet.IResettableExecutor):
        def __init__(self):
            super().__init__("a")
            self.items = []

        @dotnet.MessageHandler
        def add(self, item: str) -> tuple:
            self.items.append(item)
            return tuple(self.items)

        async def ResetAsync(self):
            await asyncio.sleep(0)
            self.items.clear()

    workflow = Flow("dotnet").node("a", Basket()).build()
    first = await dotnet.InProcessExecution.RunAsync(workflow, "tea")
    _, second = await asyncio.gather(first.DisposeAsync(), run(workflow, "milk"))
    assert second.outputs == [("milk",)]
