"""What a cancelled or abandoned superstep keeps, and what it must not."""

import asyncio

import pytest

from tests.twins import Flow, output, settle
from twinflow import (
    Executor,
    InMemoryCheckpointStorage,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    handler,
    response_handler,
)


async def test_a_task_group_whose_child_fails_is_not_taken_for_the_runs_cancellation(api):
    async def fail():
        raise KeyError

    async def recover(message, ctx):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
        except* KeyError:
            await ctx.output("recovered")

    assert (await Flow(api).step("a", recover).run()).outputs == ["recovered"]
    assert asyncio.current_task().cancelling() == 0


async def test_cancelling_again_does_not_cut_short_a_siblings_clean_up(api):
    started, cleaned = asyncio.Barrier(3), []

    def hang(ticks):
        async def act(message, ctx):
            try:
                await started.wait()
                await asyncio.Event().wait()
            finally:
                for _ in range(ticks):
                    await asyncio.sleep(0)
                cleaned.append(ticks)

        return act

    task = asyncio.create_task(Flow(api).step("b", hang(0)).step("c", hang(10)).fan_out("a", "bc").run())
    await started.wait()
    for _ in range(30):
        task.cancel()
        await asyncio.sleep(0)
    assert cleaned == [0, 10]


async def test_the_writes_of_a_cancelled_superstep_are_dropped():
    async def transfer(message, ctx):
        if message == "transfer":
            await ctx.set("debited", True)
            await asyncio.Event().wait()
        await ctx.output(await ctx.get("debited"))

    async with Flow("python").step("a", transfer).build().session() as session:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.run("transfer"), 0.01)
        assert (await session.run("read")).get_outputs() == [None]


def asking_beside_slow_work():
    async def slow(message, ctx):
        await settle()
        await ctx.output("invoice")

    return (
        Flow("python").ask("ask").step("b", slow).step("c", output).fan_out("a", ["ask", "b"]).edge("ask", "c").build()
    )


async def first_request(stream):
    async for event in stream:
        if event.type == "request_info":
            return event.request_id
    raise AssertionError


async def test_leaving_a_stream_at_its_request_loses_no_siblings_work():
    workflow = asking_beside_slow_work()
    result = await workflow.run(responses={await first_request(workflow.run(1, stream=True)): "yes"})
    assert sorted(result.get_outputs()) == ["invoice", "yes"]


async def test_a_request_is_stored_before_a_stream_shows_it():
    storage = InMemoryCheckpointStorage()
    async with asking_beside_slow_work().run(1, stream=True, checkpoint_storage=storage) as stream:
        asked = await first_request(stream)
        assert list((await storage.get_latest()).request_ids) == [asked]


async def test_a_message_to_a_stored_session_does_not_bury_its_request():
    storage = InMemoryCheckpointStorage()

    def session():
        return Flow("python", name="shop").ask("a").step("b", output).edge("a", "b").build().session("chat")

    [request] = (await session().run(1, checkpoint_storage=storage)).get_request_info_events()
    await session().run(2, checkpoint_storage=storage)
    assert (await session().run(responses={request.request_id: "yes"}, checkpoint_storage=storage)).get_outputs() == [
        "yes"
    ]


async def test_a_sub_workflow_that_is_never_answered_has_stalled():
    async def ignore(message, ctx): ...

    inner = WorkflowExecutor(Flow("python").ask("a").build(), "sub")
    ran = await Flow("python", "sub").node("sub", inner).step("b", ignore).edge("sub", "b").run()
    assert (ran.outcome, ["'sub/a' was never answered" in warning for warning in ran.warnings]) == ("stalled", [True])


class SlowToApprove(Executor):
    def __init__(self):
        super().__init__("approve")
        self.approving = asyncio.Event()

    @handler
    async def ask(self, orders: list, ctx: WorkflowContext) -> None:
        for order in orders:
            await ctx.request_info(order, bool, request_id=order)

    @response_handler
    async def approve(self, order: str, answer: bool, ctx: WorkflowContext[str, str]) -> None:
        if not self.approving.is_set():
            self.approving.set()
            await asyncio.Event().wait()
        await ctx.yield_output(order)


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("stream", [True, False])
async def test_an_interrupted_answer_is_finished_by_the_next_call_at_any_depth(depth, stream):
    approver = SlowToApprove()
    workflow = WorkflowBuilder(start_executor=approver).build()
    for _ in range(depth):
        host = WorkflowExecutor(workflow, "sub", allow_direct_output=True, propagate_request=True)
        workflow = WorkflowBuilder(start_executor=host).build()
    await workflow.run(["desk", "lamp"])

    async def answer():
        run = workflow.run(responses={"desk": True}, stream=stream)
        await (run.get_final_response() if stream else run)

    answering = asyncio.create_task(answer())
    await approver.approving.wait()
    answering.cancel()
    await asyncio.wait([answering])
    result = await workflow.run(responses={"lamp": True})
    assert (result.get_outputs(), result.outcome) == (["desk", "lamp"], "completed")
