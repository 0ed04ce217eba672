"""Recorded steps, policies, deadlines, listing, sweeping and changed graphs."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest

import twinflow
from tests.checkpoints.stores import open_store
from tests.local.test_recovery import Trouble, outputs_of, replicas
from tests.twins import Flow, output, run
from twinflow import (
    AlreadyAnsweredError,
    Executor,
    InMemoryCheckpointStorage,
    Retry,
    WorkflowBuilder,
    WorkflowCheckpointException,
    WorkflowContext,
    WorkflowExecutor,
    current_step_key,
    dotnet,
    handler,
    response_handler,
)
from twinflow.checkpoints import ChangedGraphError

AT_ONCE = Retry(attempts=3, delay=0)


@pytest.fixture(params=[None, "own", "sqlite"])
def store(request, tmp_path):
    return request.param and open_store(request.param, tmp_path)


def step_of(ctx):
    return getattr(ctx.raw, "step", None) or ctx.raw.StepAsync


async def test_a_retry_leaves_nothing_of_the_failed_attempts_and_repeats_no_step(api):
    trouble, paid, keys = Trouble("fail", "hang"), [], []

    async def pay(cents):
        keys.append(current_step_key())
        paid.append(cents)
        return len(paid)

    async def flaky():
        keys.append(current_step_key())
        await trouble()

    async def act(cents, ctx):
        await ctx.set("total", (await ctx.get("total") or 0) + cents)
        receipts = [await step_of(ctx)("pay", pay, each) for each in (cents, cents)]
        await ctx.output(receipts)
        await ctx.send(await ctx.get("total"))
        await step_of(ctx)("flaky", flaky)

    ran = await Flow(api).step("a", act).step("b", output).edge("a", "b").policy(timeout=0.1, retry=AT_ONCE).run(5)
    assert (ran.outputs, ran.error, paid) == ([[1, 2], 5], None, [5, 5])
    assert (len(keys), len(set(keys))) == (5, 3)


@pytest.mark.parametrize(("error", "attempts"), [(KeyError, 3), (ValueError, 1)])
async def test_only_the_listed_errors_are_tried_again_and_the_last_is_the_runs(api, error, attempts):
    seen = []

    async def act(message, ctx):
        seen.append(message)
        await ctx.output(message)
        raise error

    ran = await Flow(api).step("a", act).policy("a", retry=Retry(delay=0, on=KeyError)).run()
    assert (type(ran.error), len(seen), ran.outputs) == (error, attempts, [])


async def test_a_time_out_fails_its_own_turn_by_name(api):
    async def hang(message, ctx):
        await asyncio.Event().wait()

    ran = await Flow(api).step("b", hang).step("c", output).fan_out("a", "bc").policy("b", timeout=0.01).run()
    assert (type(ran.error), str(ran.error)) == (TimeoutError, "The turn of 'b' took more than its time-out of 0.01 s.")
    assert asyncio.current_task().cancelling() == 0


async def test_a_retried_sub_workflow_goes_on_from_its_failed_turn(api):
    trouble, played = Trouble("fail"), []

    async def first(message, ctx):
        played.append(message)
        await ctx.output("first")
        await ctx.send(message)

    async def second(message, ctx):
        await trouble()
        await ctx.output("second")

    inner = Flow(api, "x").step("x", first).step("y", second).edge("x", "y").build()
    flow = Flow(api, "sub").nest("sub", inner).step("b", output).edge("sub", "b").policy("sub", retry=AT_ONCE)
    assert ((await flow.run()).outputs, played) == (["first", "second"], [1])


def test_pauses_grow_with_jitter_up_to_a_bound():
    retry = Retry(attempts=2000, delay=1)
    assert [retry.pause_after(n, KeyError(), 0) for n in (1, 2, 3, 1999, 2000)] == [1, 2, 4, 300, None]
    assert retry.pause_after(1, KeyError(), 1) == 1.25


@pytest.mark.parametrize(
    "make",
    [
        lambda: Retry(attempts=0),
        lambda: Retry(delay=-1),
        lambda: Retry(on=("KeyError",)),
        lambda: Flow("python").policy(retry=3).build(),
        lambda: Flow("python").policy(timeout=0).build(),
        lambda: WorkflowBuilder(start_executor=Approve()).with_policy("stranger", timeout=1).build(),
    ],
)
def test_a_bad_policy_is_refused(make):
    with pytest.raises((TypeError, ValueError), match=r"Retry|retry|policy"):
        make()


async def test_overlapping_steps_keep_their_own_results_in_another_process(store):
    trouble, paid, order = Trouble("fail"), [], ["tea", "milk"]

    async def pay(item):
        paid.append(item)
        return item.upper()

    async def act(message, ctx):
        async def buy(item):
            for _ in range(order.index(item)):
                await asyncio.sleep(0)
            return await ctx.raw.step("pay", pay, item)

        receipts = await asyncio.gather(buy("tea"), buy("milk"))
        await trouble()
        await ctx.output(receipts)

    session = replicas(store, lambda: Flow("python", name="w").step("a", act).build().session("s"))
    await trouble.strikes(session().run(1, checkpoint_storage=store))
    order.reverse()
    assert (await session().resume(checkpoint_storage=store)).get_outputs() == [["TEA", "MILK"]]
    assert paid == ["tea", "milk"]


class Declined(Exception): ...


async def loops(step, pay, outage):
    for attempt in range(3):
        with suppress(Declined):
            return await step("pay", outage if attempt == 0 else pay, "tea")
    return None


async def falls_back(step, pay, outage):
    try:
        return await step("card", outage, "tea")
    except Declined:
        return await step("invoice", pay, "tea")


async def nests(step, pay, outage):
    async def reserve():
        return await step("http", pay, "reserve")

    return [await step("outer", reserve), await step("http", pay, "charge")]


async def passes_fresh_arguments(step, pay, outage):
    async def buy(item, receipts):
        receipts.append(await step("pay", lambda _: pay(item), time.time()))

    receipts = []
    await asyncio.gather(buy("tea", receipts), buy("milk", receipts))
    return receipts


@pytest.mark.parametrize(
    ("handle", "expected"),
    [(loops, "tea"), (falls_back, "tea"), (nests, ["reserve", "charge"]), (passes_fresh_arguments, ["tea", "milk"])],
)
async def test_a_turn_that_is_played_again_takes_the_same_path_through_its_steps(store, handle, expected):
    trouble, paid, outages = Trouble("fail"), [], [Declined()]

    async def pay(item):
        paid.append(item)
        return item

    async def outage(item):
        if outages:
            raise outages.pop()
        return await pay(item)

    async def act(message, ctx):
        result = await handle(step_of(ctx), pay, outage)
        await trouble()
        await ctx.output(sorted(result, key=expected.index) if isinstance(result, list) else result)

    session = replicas(store, lambda: Flow("python", name="w").step("a", act).build().session("s"))
    await trouble.strikes(session().run(1, checkpoint_storage=store))
    assert (await session().resume(checkpoint_storage=store)).get_outputs() == [expected]
    assert sorted(paid) == sorted(expected if isinstance(expected, list) else [expected])


async def test_a_step_whose_error_was_only_noted_on_its_way_out_is_tried_again(api):
    trouble = Trouble("fail")

    async def act(message, ctx):
        try:
            await step_of(ctx)("pay", trouble.__call__)
        except ConnectionError as error:
            await step_of(ctx)("alert", asyncio.sleep, 0)
            raise RuntimeError from error
        await ctx.output("paid")

    assert (await Flow(api).step("a", act).policy(retry=AT_ONCE).run()).outputs == ["paid"]


async def test_a_step_in_a_thread_that_outlasts_its_attempt_is_not_started_again():
    paid = []

    def pay():
        paid.append(threading.current_thread())
        time.sleep(0.15)
        return "receipt"

    async def act(message, ctx):
        await ctx.output(await ctx.raw.step("pay", pay))

    ran = await Flow("python").step("a", act).policy(timeout=0.1, retry=Retry(attempts=50, delay=0)).run()
    assert (ran.outputs, len(paid)) == (["receipt"], 1)


async def test_a_step_whose_result_cannot_be_saved_says_so_and_does_not_run_again():
    made = []

    async def act(message, ctx):
        await ctx.raw.step("connect", lambda: made.append(1) or threading.Lock())

    workflow = Flow("python").step("a", act).policy(retry=AT_ONCE).build()
    with pytest.raises(WorkflowCheckpointException, match="result of the step 'connect'"):
        await workflow.run(1, checkpoint_storage=InMemoryCheckpointStorage())
    assert made == [1]


class Approve(Executor):
    def __init__(self):
        super().__init__("approve")

    @handler
    async def ask(self, options: dict, ctx: WorkflowContext) -> None:
        await ctx.request_info("ok?", str, **options)

    @response_handler
    async def decide(self, question: str, answer: str, ctx: WorkflowContext[str, str]) -> None:
        if answer == "fail":
            raise KeyError(answer)
        await ctx.yield_output(answer)


def approvals(store, *, nested=False):
    def make():
        start = Approve()
        if nested:
            inner = WorkflowBuilder(start_executor=start).build()
            start = WorkflowExecutor(inner, "sub", allow_direct_output=True, propagate_request=True)
        return WorkflowBuilder(name="w", start_executor=start, checkpoint_storage=store).build()

    return replicas(store, make)


@pytest.mark.parametrize("nested", [False, True])
async def test_a_deadline_refuses_a_late_answer_and_one_of_many_sweeps_applies_it(store, nested):
    workflow = approvals(store, nested=nested)
    await workflow().session("default").run({"timeout": 0, "default": "no", "request_id": "late"})
    await workflow().session("none").run({"timeout": 0})
    await workflow().session("fails").run({"timeout": 0, "default": "fail"})
    await workflow().session("patient").run({"timeout": 600, "default": "no", "request_id": "in time"})
    with pytest.raises(AlreadyAnsweredError, match="deadline"):
        await workflow().run(responses={"late": "yes"})
    swept = [result for page in await asyncio.gather(*(workflow().sweep() for _ in range(3))) for result in page]
    assert sorted((each.session_id, each.outcome, each.get_outputs(), type(each.error).__name__) for each in swept) == [
        ("default", "completed", ["no"], "NoneType"),
        ("fails", "failed", [], "KeyError"),
        ("none", "cancelled", [], "NoneType"),
    ]
    assert await workflow().sweep() == []
    assert (await workflow().run(responses={"in time": "yes"})).get_outputs() == ["yes"]


async def test_sessions_are_listed_by_status_in_pages_with_their_requests_and_errors(store):
    workflow = approvals(store)
    for name in "cab":
        await workflow().session(name).run({"request_id": name})
    await workflow().run(responses={"b": "yes"})
    with pytest.raises(KeyError):
        await workflow().run(responses={"c": "fail"})
    first = await workflow().list_sessions(limit=2)
    page = [*first, *await workflow().list_sessions(after=first[-1])]
    assert [(each.id, each.status, [r.request_id for r in each.requests], each.error) for each in page] == [
        ("a", "waiting", ["a"], None),
        ("b", "completed", [], None),
        ("c", "failed", [], "KeyError: 'fail'"),
    ]
    [waiting] = await workflow().list_sessions("waiting")
    assert (waiting.requests[0].data, abs(waiting.updated_at.timestamp() - time.time()) < 60) == ("ok?", True)
    assert ((await workflow().session("c").info()).status, await workflow().session("typo").info()) == ("failed", None)
    with pytest.raises(ValueError, match="'paused'"):
        await workflow().list_sessions("paused")


def port_with_deadline(seconds):
    port = dotnet.RequestPort.Create(int, str, "a", timeout=seconds, default="no")
    return Flow("dotnet", name="w").node("a", port).step("b", output, accepts=str).edge("a", "b").build()


async def test_a_dotnet_ports_deadline_is_applied_by_a_sweep():
    manager, workflow = dotnet.CheckpointManager.CreateInMemory(), port_with_deadline(0)
    async with dotnet.InProcessExecution.RunAsync(workflow, 1, manager, "s"):
        [info] = await workflow.ListSessionsAsync(manager, "waiting")
        assert (info.Id, [request.Data for request in info.Requests]) == ("s", [1])
    assert [outputs_of(each) for each in await port_with_deadline(0).SweepAsync(manager)] == [["no"]]


async def test_a_dotnet_watch_applies_a_deadline_by_itself():
    async with dotnet.InProcessExecution.RunStreamingAsync(port_with_deadline(0.02), 1) as handle:
        events = [event async for event in handle.WatchStreamAsync()]
    assert [event.Data for event in events if isinstance(event, dotnet.WorkflowOutputEvent)] == ["no"]


def shop(store, *, asker="ask", sources=("ask", "b"), audited=False, allow=False):
    flow = Flow("python", name="w").ask(asker).step("d", output).step("audit", output)
    if audited:
        flow.edge("d", "audit", lambda message: True)
    flow.fan_out("a", [asker, "b", "c"]).join([asker if key == "ask" else key for key in sources], "d")
    builder = twinflow.WorkflowBuilder(
        name="w", start_executor=flow._node("a"), checkpoint_storage=store, allow_changed_graph=allow
    )
    for add in flow._edges:
        add(builder)
    return builder.build()


async def test_a_changed_graph_is_refused_with_the_difference_unless_it_is_allowed_and_everything_has_a_place():
    store = InMemoryCheckpointStorage()
    responses = {(await shop(store).run(1)).get_request_info_events()[0].request_id: "yes"}
    with pytest.raises(ChangedGraphError, match=r"executor 'audit' \(Step\) is new; the edge from 'd' to 'audit'"):
        await shop(store, audited=True).run(responses=responses)
    with pytest.raises(ChangedGraphError, match="executor 'ask' is gone, and waits for an answer"):
        await shop(store, asker="other", allow=True).run(responses=responses)
    with pytest.raises(ChangedGraphError, match="the join that holds messages from 'b' is gone"):
        await shop(store, sources=("ask", "c"), allow=True).run(responses=responses)
    assert (await shop(store, audited=True, allow=True).run(responses=responses)).get_outputs() == ["yes", 1]


async def test_a_policy_for_one_executor_wins_over_the_one_for_all(api):
    async def slow(message, ctx):
        await asyncio.sleep(0.05)
        await ctx.output(message)

    assert (await run(Flow(api).step("a", slow).policy("a", timeout=30).policy(timeout=0.001).build())).outputs == [1]


async def test_an_answer_that_came_in_time_is_taken_although_it_waits_past_the_deadline():
    class Busy(Approve):
        @handler
        async def work(self, seconds: float, ctx: WorkflowContext) -> None:
            await asyncio.sleep(seconds)

    session = WorkflowBuilder(start_executor=Busy()).build().session("s")
    [request] = (await session.run({"timeout": 1, "default": "late"})).get_request_info_events()
    _, answered = await asyncio.gather(session.run(1.1), session.run(responses={request.request_id: "yes"}))
    assert answered.get_outputs() == ["yes"]
