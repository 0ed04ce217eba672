"""Nothing that a session has accepted is lost, and nothing that it has finished runs again."""

import asyncio
from dataclasses import dataclass

import pytest
import uvloop

from tests.checkpoints.stores import OwnStore, open_store
from tests.twins import Flow, output, settle
from twinflow import (
    AlreadyAnsweredError,
    Executor,
    InMemoryCheckpointStorage,
    SessionBusyError,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowException,
    WorkflowExecutor,
    WorkflowStrictException,
    dotnet,
    handler,
    response_handler,
)


@pytest.fixture(params=[None, "memory", "own", "file", "sqlite"])
def store(request, tmp_path):
    return request.param and open_store(request.param, tmp_path)


class Trouble:
    """Makes a handler fail or hang the first times that it is passed."""

    def __init__(self, *what):
        self.left, self.reached = list(what), asyncio.Event()

    async def __call__(self):
        if self.left:
            self.reached.set()
            if self.left.pop(0) == "fail":
                raise ConnectionError("the bank is down")
            await asyncio.Event().wait()

    async def strikes(self, call):
        task = asyncio.ensure_future(call)
        await self.reached.wait()
        await asyncio.wait([task], timeout=0.02)
        task.cancel()
        self.reached.clear()
        with pytest.raises((ConnectionError, asyncio.CancelledError)):
            await task


class Pay(Executor):
    def __init__(self, trouble):
        super().__init__("pay")
        self.trouble, self.paid = trouble, []

    @handler
    async def ask(self, orders: list, ctx: WorkflowContext) -> None:
        for order in orders:
            await ctx.request_info(order, int, request_id=order)

    @response_handler
    async def pay(self, order: str, cents: int, ctx: WorkflowContext[None, tuple]) -> None:
        self.paid.append(cents)
        ctx.set_state("total", ctx.get_state("total", 0) + cents)
        if cents < 0:
            raise ValueError("a negative amount")
        await self.trouble()
        await ctx.yield_output((list(self.paid), ctx.get_state("total")))


def replicas(store, make):
    """Builds the workflow anew for each call if it has a store, as another process would."""
    only = make()
    return make if store is not None else lambda: only


def paying(store, trouble, depth=0):
    def make():
        start = Pay(trouble)
        for _ in range(depth):
            inner = WorkflowBuilder(start_executor=start).build()
            start = WorkflowExecutor(inner, "sub", allow_direct_output=True, propagate_request=True)
        return WorkflowBuilder(name="w", start_executor=start, checkpoint_storage=store).build()

    return replicas(store, make)


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize("how", ["fail", "hang"])
@pytest.mark.parametrize("way", ["repeat", "resume"])
async def test_an_answer_is_finished_with_no_trace_of_the_first_attempt(store, depth, how, way):
    workflow = paying(store, trouble := Trouble(how), depth)
    session_id = (await workflow().run(["tea"])).session_id
    await trouble.strikes(workflow().run(responses={"tea": 5}))
    result = await (
        workflow().run(responses={"tea": 5}) if way == "repeat" else workflow().session(session_id).resume()
    )
    assert (result.outcome, result.get_outputs()) == ("completed", [([5], 5)])
    with pytest.raises(AlreadyAnsweredError):
        await workflow().run(responses={"tea": 5})
    assert (await workflow().session(session_id).resume()).get_outputs() == []


@pytest.mark.parametrize("depth", [0, 2])
async def test_only_an_answer_whose_own_handler_failed_may_be_replaced(store, depth):
    workflow = paying(store, trouble := Trouble("hang"), depth)
    await workflow().run(["tea"])
    with pytest.raises(ValueError, match="negative"):
        await workflow().run(responses={"tea": -5})
    await trouble.strikes(workflow().run(responses={"tea": 5}))
    with pytest.raises(AlreadyAnsweredError, match="in another way"):
        await workflow().run(responses={"tea": 6})
    assert (await workflow().run(responses={"tea": 5})).get_outputs() == [([5], 5)]


async def test_an_answer_that_keeps_failing_does_not_block_another_and_is_pending_again(store):
    workflow = paying(store, Trouble())
    await workflow().run(["tea", "milk"])
    with pytest.raises(ValueError, match="negative"):
        await workflow().run(responses={"tea": -5})
    result = await workflow().run(responses={"milk": 2})
    assert (result.outcome, result.get_outputs()) == ("waiting", [([2], 2)])
    assert ["'tea' failed again" in warning for warning in result.get_warnings()] == [True]
    assert (await workflow().run(responses={"tea": 5})).get_outputs() == [([2, 5], 7)]


async def test_repeating_a_call_that_named_its_checkpoint_finishes_the_work():
    workflow = paying(InMemoryCheckpointStorage(), trouble := Trouble("hang"))
    call = {"checkpoint_id": (await workflow().run(["tea"])).checkpoint_id, "responses": {"tea": 5}}
    await trouble.strikes(workflow().run(**call))
    assert (await workflow().run(**call)).get_outputs() == [([5], 5)]


def siblings(store, trouble, played):
    async def charge(word, ctx):
        played.append(word)
        await ctx.set("charges", (await ctx.get("charges") or 0) + 1)
        await ctx.output(f"charged {word}")
        await ctx.send(word)

    async def ship(word, ctx):
        await trouble()
        await ctx.send(word)

    async def report(word, ctx):
        await ctx.output((word, await ctx.get("charges")))

    def make():
        flow = Flow("python", name="w").step("b", charge).step("c", ship).step("d", report)
        return flow.fan_out("a", "bc").join("bc", "d").build().session("s")

    session = replicas(store, make)
    return lambda word: session().run(word, checkpoint_storage=store)


@pytest.mark.parametrize("how", ["fail", "hang"])
async def test_a_repeated_message_plays_no_finished_sibling_again_and_gives_its_output(store, how):
    send = siblings(store, trouble := Trouble(how), played := [])
    await trouble.strikes(send("tea"))
    assert (await send("tea")).get_outputs() == ["charged tea", ("tea", 1), ("tea", 1)]
    assert played == ["tea"]


async def test_a_new_message_drops_what_an_earlier_one_left_unfinished(store):
    send = siblings(store, trouble := Trouble("hang"), [])
    await trouble.strikes(send("tea"))
    assert (await send("milk")).get_outputs() == ["charged milk", ("milk", 2), ("milk", 2)]


async def test_a_dropped_message_leaves_nothing_in_a_join():
    trouble = Trouble("hang")

    async def slow(word, ctx):
        await trouble()
        await ctx.send(word)

    flow = Flow("python").step("c2", slow).step("d", output).fan_out("a", "bc").edge("c", "c2")
    session = flow.join(["b", "c2"], "d").build().session()
    await trouble.strikes(session.run("tea"))
    assert (await session.run("milk")).get_outputs() == ["milk", "milk"]


async def test_a_counter_that_a_finished_sibling_built_on_is_not_raised_twice(store):
    trouble = Trouble("hang")

    def add(then):
        async def act(amount, ctx):
            await ctx.set("total", (await ctx.get("total") or 0) + amount)
            await then()
            await ctx.send(0)

        return act

    async def report(_, ctx):
        await ctx.output(await ctx.get("total"))

    def make():
        flow = Flow("python", name="w").step("b", add(trouble)).step("c", add(Trouble())).step("d", report)
        return flow.fan_out("a", "bc").join("bc", "d").build().session("s")

    session = replicas(store, make)
    await trouble.strikes(session().run(10, checkpoint_storage=store))
    assert (await session().resume(checkpoint_storage=store)).get_outputs() == [20, 20]


@dataclass
class Order:
    cents: int


async def test_a_message_that_the_failed_attempt_changed_arrives_as_it_came():
    trouble = Trouble("fail")

    async def add_fee(order, ctx):
        order.cents += 1
        await trouble()
        await ctx.output(order.cents)

    session = Flow("python").step("a", add_fee).build().session()
    await trouble.strikes(session.run(Order(10)))
    assert (await session.run(Order(10))).get_outputs() == [11]


async def test_a_message_that_a_finished_turn_changed_is_still_known_when_it_is_repeated():
    trouble, order = Trouble("fail"), Order(10)

    async def add_fee(order, ctx):
        order.cents += 1
        await ctx.send(order.cents)

    async def bill(cents, ctx):
        await trouble()
        await ctx.output(cents)

    session = Flow("python").step("a", add_fee).step("b", bill).edge("a", "b").build().session()
    await trouble.strikes(session.run(order))
    assert (await session.run(order)).get_outputs() == [11]


async def test_a_reader_that_leaves_before_a_request_gets_it_by_repeating_its_message(store):
    flow = Flow("python").ask("ask").step("a", lambda m, ctx: asyncio.gather(ctx.output(m), ctx.send(m)))
    session = flow.edge("a", "ask").build().session()
    async with session.run(1, stream=True, checkpoint_storage=store) as events:
        async for event in events:
            if event.type == "executor_invoked" and event.executor_id == "ask":
                await asyncio.sleep(0.05)
                break
    result = await session.run(1)
    assert (result.get_outputs(), len(result.get_request_info_events())) == ([], 1)


async def test_a_failed_runs_request_can_be_answered_once_a_retry_gets_past_the_failure(store):
    trouble = Trouble("fail")

    async def check(order, ctx):
        await trouble()

    def make():
        flow = Flow("python", name="w").ask("ask").step("check", check).step("end", output)
        return flow.fan_out("a", ["ask", "b"]).edge("b", "check").edge("ask", "end").build().session("s")

    session, asked = replicas(store, make), []
    with pytest.raises(ConnectionError):  # noqa: PT012
        async for event in session().run(1, stream=True, checkpoint_storage=store):
            asked += [event.request_id] if event.type == "request_info" else []
    with pytest.raises(WorkflowException, match=r"then failed .*the bank is down"):
        await session().run(responses={asked[0]: "yes"}, checkpoint_storage=store)
    await session().resume(checkpoint_storage=store)
    assert (await session().run(responses={asked[0]: "yes"}, checkpoint_storage=store)).get_outputs() == ["yes"]


async def test_a_predicate_that_raised_judges_again_and_its_sender_is_not_played_again():
    played, verdicts = [], [True]

    async def send(word, ctx):
        played.append(word)
        await ctx.send(word)

    session = Flow("python").step("a", send).step("b", output).edge("a", "b", lambda _: verdicts[1]).build().session()
    with pytest.raises(IndexError):
        await session.run("tea")
    verdicts.append(True)
    assert ((await session.resume()).get_outputs(), played) == (["tea"], ["tea"])


async def test_no_retry_gets_past_a_strict_workflows_lost_message():
    session = Flow("python").step("b", output, accepts=str).edge("a", "b").build(strict=True).session()
    for call in session.run(1), session.resume():
        with pytest.raises(WorkflowStrictException):
            await call
    assert (await session.run("tea")).get_outputs() == ["tea"]


async def test_a_long_run_owes_all_its_outputs_and_writes_each_only_a_few_times():
    store, trouble = InMemoryCheckpointStorage(), Trouble("fail")

    async def count(n, ctx):
        await ctx.output(n)
        await (ctx.send(n + 1) if n < 100 else trouble())

    def session():
        return Flow("python", name="w").step("a", count).edge("a", "a").build().session("s")

    await trouble.strikes(session().run(1, checkpoint_storage=store))
    assert max(len(each.session["unfinished"]["owed"]) for each in await store.list_checkpoints()) <= 8
    assert (await session().resume(checkpoint_storage=store)).get_outputs() == list(range(1, 101))


async def test_a_failure_names_its_session_and_executor():
    async def fail(word, ctx):
        raise KeyError

    with pytest.raises(KeyError) as raised:
        await Flow("python").step("a", fail).build().session("cart").run(1)
    assert raised.value.__notes__ == ["In twinflow session 'cart', at executor 'a'."]


async def test_an_ended_session_has_its_requests_cancelled_and_starts_afresh(store):
    workflow = paying(store, Trouble())
    await workflow().session("s").run(["tea", "milk"])
    await workflow().run(responses={"tea": 5})
    await workflow().session("s").end()
    with pytest.raises(AlreadyAnsweredError):
        await workflow().run(responses={"milk": 2})
    await workflow().session("s").run(["water"])
    assert (await workflow().run(responses={"water": 1})).get_outputs() == [([1], 1)]


async def test_a_call_waits_its_turn_for_a_bounded_time_and_time_travel_is_refused(store):
    trouble = Trouble("hang")
    workflow = WorkflowBuilder(start_executor=Pay(trouble), checkpoint_storage=store, busy_timeout=0.05).build()
    await workflow.run(["tea", "milk"])
    answering = asyncio.create_task(workflow.run(responses={"tea": 5}))
    await trouble.reached.wait()
    with pytest.raises(SessionBusyError, match=r"after a wait of 0\.05 s"):
        await workflow.run(responses={"milk": 2})
    if store is not None:
        with pytest.raises(SessionBusyError, match="cannot go on from a checkpoint"):
            await workflow.run(checkpoint_id=(await store.get_latest(workflow_name=workflow.name)).checkpoint_id)
    answering.cancel()
    assert (await workflow.run(responses={"milk": 2})).get_outputs() == [([5], 5), ([5, 2], 7)]


async def test_a_reader_may_answer_from_inside_its_own_stream(store):
    async def slow(word, ctx):
        await settle()
        await ctx.output(word)

    flow = Flow("python").ask("ask").step("c", slow).step("end", output).fan_out("a", ["ask", "b"])
    workflow, outputs = flow.edge("b", "c").edge("ask", "end").build(), []
    async for event in workflow.run(1, stream=True, checkpoint_storage=store):
        if event.type == "request_info":
            outputs += (await workflow.run(responses={event.request_id: "yes"})).get_outputs()
        outputs += [event.data] if event.type == "output" else []
    assert outputs == ["yes", 1]


async def test_an_own_store_has_one_checkpoint_for_each_superstep_of_a_healthy_run():
    store = OwnStore()
    await (
        Flow("python", name="w")
        .step("b", output)
        .step("c", output)
        .fan_out("a", "bc")
        .build()
        .run(1, checkpoint_storage=store)
    )
    assert sorted(each.iteration_count for each in await store.list_checkpoints(workflow_name="w")) == [0, 1, 2]


async def test_run_arguments_that_are_not_data_hold_in_their_process_and_must_be_passed_again_elsewhere(monkeypatch):
    monkeypatch.setattr("twinflow._local.cache.MAX_CACHED", 0)
    store = InMemoryCheckpointStorage()

    async def show(answer, ctx):
        await ctx.output(ctx.raw.get_runtime_tools())

    def build():
        return Flow("python", name="w").ask("a").step("b", show).edge("a", "b").build()

    async def ask(tools):
        [request] = (await here.run(1, tools=tools, checkpoint_storage=store)).get_request_info_events()
        return {"responses": {request.request_id: "yes"}, "checkpoint_storage": store}

    here = build()
    assert (await build().run(**await ask([{"type": "search"}]))).get_outputs() == [[{"type": "search"}]]
    assert (await here.run(**await ask([print]))).get_outputs() == [[print]]
    answer = await ask([print])
    with pytest.raises(ValueError, match="started with tools="):
        await build().run(**answer)
    assert (await build().run(**answer, tools=[len])).get_outputs() == [[len]]


def outputs_of(run):
    return [event.Data for event in run.OutgoingEvents if isinstance(event, dotnet.WorkflowOutputEvent)]


@pytest.mark.parametrize("second", ["yes", "another"])
@pytest.mark.parametrize("stored", [False, True])
async def test_a_dotnet_response_that_failed_can_be_repeated_or_replaced(stored, second):
    trouble = Trouble("fail")

    async def pay(answer, ctx):
        await trouble()
        await ctx.output(answer)

    workflow = Flow("dotnet").ask("a").step("b", pay, accepts=str).edge("a", "b").build()
    manager = dotnet.CheckpointManager.CreateInMemory() if stored else None
    async with dotnet.InProcessExecution.RunAsync(workflow, 1, manager) as run:
        [request] = [event.Request for event in run.NewEvents if isinstance(event, dotnet.RequestInfoEvent)]
        await run.ResumeAsync(request.CreateResponse("yes"))
        assert run.Outcome == "failed"
        await run.ResumeAsync(request.CreateResponse(second))
        assert (run.Outcome, outputs_of(run)) == ("completed", [second])
        with pytest.raises(AlreadyAnsweredError):
            await run.ResumeAsync(request.CreateResponse(second))


async def test_scoped_state_that_a_failed_turn_changed_in_place_is_put_back():
    trouble = Trouble()

    async def add(word, ctx):
        words = await ctx.raw.ReadOrInitStateAsync("words", list)
        words.append(word)
        await trouble()
        await ctx.output(list(words))

    async with dotnet.InProcessExecution.RunAsync(Flow("dotnet").step("a", add).build(), "tea") as run:
        trouble.left.append("fail")
        await run.ResumeAsync("milk")
        await run.ResumeAsync()
        assert outputs_of(run) == [["tea"], ["tea", "milk"]]


def eagerly(coroutine):
    async def main():
        asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
        return await coroutine

    return asyncio.run(main())


@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run, eagerly])
@pytest.mark.parametrize("stream", [False, True])
def test_turns_come_in_one_order_and_time_out_alike_on_every_loop(run_loop, stream):
    def after(ticks):
        async def act(word, ctx):
            for _ in range(ticks):
                await asyncio.sleep(0)
            await ctx.output(ticks)

        return act

    async def impatient(word, ctx):
        try:
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()
        except TimeoutError:
            await ctx.output("timed out")

    async def main():
        flow = Flow("python").step("b", after(2)).step("c", after(0)).step("d", after(1)).step("e", impatient)
        running = flow.fan_out("a", "bcde").build().run(1, stream=stream)
        return (await (running.get_final_response() if stream else running)).get_outputs()

    assert run_loop(main()) == [0, 1, 2, "timed out"]
