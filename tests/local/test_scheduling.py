"""Tasks, context variables, cancellation and overlapping runs, under both APIs."""

import asyncio
from contextvars import ContextVar

import pytest

import twinflow
from tests.twins import Flow, other_tasks, output, run
from twinflow import WorkflowException, dotnet
from twinflow._local import pacing

NOTE = ContextVar("note", default="clean")


async def test_siblings_run_at_the_same_time(api):
    barrier = asyncio.Barrier(3)

    async def meet(message, ctx):
        await barrier.wait()
        await ctx.output(message)

    flow = Flow(api).step("b", meet).step("c", meet).step("d", meet).fan_out("a", "bcd")
    assert (await asyncio.wait_for(flow.run(1), 5)).outputs == [1, 1, 1]
    assert not other_tasks()


async def test_an_executor_handles_one_message_at_a_time(api):
    async def twice(message, ctx):
        await ctx.send(1)
        await ctx.send(2)

    async def slow(message, ctx):
        await ctx.output(message)
        await asyncio.sleep(0)
        await ctx.output(message)

    assert (await Flow(api).step("a", twice).step("b", slow).edge("a", "b").run()).outputs == [1, 1, 2, 2]


@pytest.mark.parametrize("suspends", [False, True])
async def test_context_variables_come_from_the_caller_and_reach_no_other_handler(api, suspends):
    async def scribble(message, ctx):
        await ctx.output(NOTE.get())
        NOTE.set("dirty")
        if suspends:
            await asyncio.sleep(0)
        assert NOTE.get() == "dirty"
        if message:
            await ctx.send(0)
            await ctx.send(0)

    NOTE.set("caller")
    ran = await Flow(api).step("a", scribble).step("b", scribble).step("c", scribble).fan_out("a", "bc").run(1)
    assert (ran.outputs, ran.error, NOTE.get()) == (["caller"] * 5, None, "caller")


async def test_a_timeout_in_a_handler_concerns_that_handler_alone(api):
    timed_out = asyncio.Semaphore(0)

    async def impatient(message, ctx):
        task = asyncio.current_task()
        try:
            async with asyncio.timeout(0.001):
                await asyncio.Event().wait()
        except TimeoutError:
            await ctx.output(("timeout", task is asyncio.current_task()))
            timed_out.release()

    async def patient(message, ctx):
        await timed_out.acquire()
        await timed_out.acquire()
        await ctx.output("patient")

    ran = await Flow(api).step("b", impatient).step("c", patient).step("d", impatient).fan_out("a", "bcd").run()
    assert ran.outputs == [("timeout", True), ("timeout", True), "patient"]


@pytest.mark.parametrize("order", ["bcd", "cbd", "cdb", "dcb"])
@pytest.mark.parametrize("fails_late", [False, True])
async def test_the_siblings_of_a_failed_handler_are_cancelled_only_in_python(api, order, fails_late):
    seen = []

    async def fail(message, ctx):
        if fails_late:
            await asyncio.sleep(0)
        raise KeyError("boom")

    async def slow(message, ctx):
        try:
            await asyncio.sleep(0.02 if api == "dotnet" else 60)
            seen.append("finished")
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise

    async def quick(message, ctx):
        seen.append("quick")
        await ctx.send(1)

    flow = Flow(api).step("b", fail).step("c", slow).step("d", quick).step("e", output)
    ran = await flow.fan_out("a", order).edge("d", "e").run()
    assert (type(ran.error), ran.outputs) == (KeyError, [])
    assert seen == ["quick", "cancelled" if api == "python" else "finished"]
    assert not other_tasks()
    assert asyncio.current_task().cancelling() == 0


async def test_the_first_failure_in_time_is_the_one_reported(api):
    def fail_after(rounds, error):
        async def act(message, ctx):
            try:
                for _ in range(rounds):
                    await asyncio.sleep(0)
            finally:
                raise error

        return act

    flow = Flow(api).step("b", fail_after(9, KeyError())).step("c", fail_after(1, IndexError())).fan_out("a", "bc")
    assert type((await flow.run()).error) is IndexError


@pytest.mark.parametrize("swallows", [False, True])
async def test_cancelling_a_run_cancels_its_handlers_and_leaves_the_workflow_usable(api, swallows):
    started, cleaned = asyncio.Barrier(3), []

    async def hang(message, ctx):
        if message == "hang":
            try:
                await started.wait()
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                await asyncio.sleep(0)
                cleaned.append(message)
                if not swallows:
                    raise
        await ctx.output(message)

    workflow = Flow(api).step("b", hang, shareable=False).step("c", hang).fan_out("a", "bc").build()
    task = asyncio.create_task(run(workflow, "hang"))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (len(cleaned), other_tasks()) == (2, set())
    assert (await run(workflow, "go")).outputs == ["go", "go"]


async def test_a_handler_whose_own_wait_is_cancelled_does_not_look_finished(api):
    async def pause(message, ctx):
        await asyncio.sleep(0)

    async def doomed(message, ctx):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    for order in ("bc", "cb"):
        ran = await Flow(api).step("b", pause).step("c", doomed).fan_out("a", order).run()
        assert (ran.outcome, type(ran.error.__cause__)) == ("failed", asyncio.CancelledError)


async def test_an_endless_loop_that_never_suspends_lets_others_run_and_can_be_cancelled(api):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Flow(api).edge("a", "a").run(), 0.01)


async def test_an_endless_series_of_short_runs_lets_others_run(api):
    workflow = Flow(api).step("a", output).build()

    async def run_for_ever():
        while await run(workflow):
            pass

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(run_for_ever(), 0.01)


async def test_giving_way_to_the_loop_does_not_reorder_turns(api, monkeypatch):
    async def thrice(message, ctx):
        for n in range(3):
            await ctx.send(n)

    inner = Flow(api, "x").step("z", output).chain("x", "y", "z").build()
    flow = Flow(api).step("a", thrice).step("b", output).nest("sub", inner).step("c", output).step("d", output)
    flow.fan_out("a", ["b", "sub", "c"]).edge("sub", "d")
    monkeypatch.setattr(pacing, "SLICE_SECONDS", -1)
    monkeypatch.setattr(pacing.THIS_THREAD, "pacer", pacing.Pacer())
    assert (await flow.run()).outputs == [0, 1, 2] * 3


async def test_giving_way_to_the_loop_does_not_let_a_waiting_sibling_overtake(api, monkeypatch):
    async def thrice(message, ctx):
        for n in range(3):
            await ctx.send(n, "c")
        await ctx.send("late", "b")

    async def late(message, ctx):
        await asyncio.sleep(0)
        await ctx.output(message)

    async def first(message, ctx):
        await ctx.send("early", "d")
        await thrice(message, ctx)

    flow = Flow(api).step("a", first).step("b", late).step("c", output).step("d", late).fan_out("a", "bcd")
    monkeypatch.setattr(pacing, "SLICE_SECONDS", -60)
    monkeypatch.setattr(pacing.THIS_THREAD, "pacer", pacing.Pacer())
    assert (await flow.run()).outputs == [0, 1, 2, "early", "late"]


async def test_a_thousand_overlapping_runs_keep_to_their_own_data(api):
    async def remember(n, ctx):
        await ctx.set("n", n)
        await asyncio.sleep(0)
        await ctx.send(n)

    async def recall(n, ctx):
        await ctx.output((n, await ctx.get("n")))

    workflow = Flow(api).step("a", remember).step("d", recall).fan_out("a", "bc").join("bc", "d").build()
    results = await asyncio.gather(*(run(workflow, n) for n in range(1, 1001)))
    assert [ran.outputs for ran in results] == [[(n, n)] * 2 for n in range(1, 1001)]


@pytest.mark.parametrize("nested", [False, True])
async def test_runs_overlap_on_an_executor_that_is_not_shareable(api, nested):
    both = asyncio.Barrier(2)

    async def hold(message, ctx):
        await both.wait()
        await ctx.output(message)

    workflow = Flow(api, "tally").step("tally", hold, shareable=False).build()
    if nested:
        workflow = Flow(api, "sub").nest("sub", workflow).step("b", output).edge("sub", "b").build()
    assert [ran.outputs for ran in await asyncio.gather(run(workflow, 1), run(workflow, 2))] == [[1], [2]]


def clerk_of(api):
    """Keeps its order in a field, with no hooks, and gives it back once it is told to."""

    async def work(self, message, send, give):
        if isinstance(message, int):
            self.order = message
            await asyncio.sleep(0)
            await send(self.order)
        else:
            await give(self.order)

    class Python(twinflow.Executor):
        @twinflow.handler(input=int | str, output=int, workflow_output=int)
        async def handle(self, message, ctx):
            await work(self, message, ctx.send_message, ctx.yield_output)

    class Dotnet(dotnet.Executor):
        @dotnet.MessageHandler(Send=int, Yield=int)
        async def handle(self, message: int | str, context):
            await work(self, message, context.SendMessageAsync, context.YieldOutputAsync)

    return (Python if api == "python" else Dotnet)("a")


async def test_an_instance_in_several_workflows_keeps_their_orders_apart(api):
    async def confirm(message, ctx):
        await asyncio.sleep(0)
        await ctx.send("confirmed")

    clerk = clerk_of(api)
    runs = [Flow(api).node("a", clerk).step("b", confirm).chain("a", "b", "a").run(order) for order in range(1, 5)]
    assert [ran.outputs for ran in await asyncio.gather(*runs)] == [[1], [2], [3], [4]]


async def test_an_answer_meets_its_own_order_in_an_executor_with_no_hooks(api):
    workflow = Flow(api).node("a", clerk_of(api)).ask("ask").chain("a", "ask", "a").build()

    async def another_order():
        assert (await run(workflow, 2, ["yes"])).outputs == [2]

    assert (await run(workflow, 1, ["yes"], before_answering=another_order)).outputs == [1]


async def test_a_failed_run_does_not_lock_the_workflow_or_leave_messages(api):
    async def send_then_fail(message, ctx):
        await ctx.send(message)
        if message == "bad":
            raise KeyError(message)

    workflow = Flow(api).step("a", send_then_fail, shareable=False).step("b", output).edge("a", "b").build()
    assert (await run(workflow, "bad")).outcome == "failed"
    assert (await run(workflow, "good")).outputs == ["good"]


async def test_a_context_that_outlives_its_handler_refuses_to_lose_anything(api):
    kept = []

    async def keep(message, ctx):
        kept.append(ctx)

    await Flow(api).step("a", keep).run()
    for late in (lambda ctx: ctx.send(1), lambda ctx: ctx.output(1), lambda ctx: ctx.set("k", 1)):
        with pytest.raises(WorkflowException, match="after its handler had returned"):
            await late(kept[0])
