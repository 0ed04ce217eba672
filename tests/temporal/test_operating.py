"""Recorded steps, the builder's policies, and deadlines."""

import asyncio
import logging
import random
import time

import pytest
from temporalio.common import RetryPolicy

import twinflow
from tests.temporal.cluster import error_of, id_of, until
from tests.twins import Flow, output
from twinflow import Retry, current_step_key, dotnet
from twinflow.temporal import PayloadError, RequestNotPendingError, TurnPolicy
from twinflow.testing import SpanCapture

QUICKLY = Retry(attempts=3, delay=0)


def step(ctx, *arguments):
    return (ctx.raw.step if hasattr(ctx.raw, "step") else ctx.raw.StepAsync)(*arguments)


def recoveries(capture):
    events = [event for span in capture.spans for event in span.events if event.name == "twinflow.recovered"]
    return [(event.attributes["twinflow.recovery.kind"], event.attributes.get("executor.id")) for event in events]


async def test_a_retry_repeats_neither_steps_nor_a_sub_workflows_finished_turns(cluster, api, caplog):
    played, keys = [], []

    async def charge(cents):
        keys.append(current_step_key())
        if len(keys) == 1:
            raise ConnectionError
        return f"receipt {len(keys)}"

    async def first(number, ctx):
        played.append("first")
        await ctx.send(number)

    async def pay(number, ctx):
        played.append("pay")
        receipt = await step(ctx, "charge", charge, number)
        if played.count("pay") == 2:
            raise ConnectionError
        await ctx.output(receipt)

    capture = SpanCapture()
    inner = Flow(api).step("a", first, int).step("pay", pay).chain("a", "pay").build()
    flow = Flow(api).nest("sub", inner).step("end", output).chain("a", "sub", "end").policy("sub", retry=QUICKLY)
    with caplog.at_level(logging.INFO, "twinflow"):
        result = await cluster.run(flow.build(provider=capture.tracer_provider, profile=api))
    assert (result.outputs, played) == (["receipt 2"], ["first", "pay", "pay", "pay"])
    assert keys == [keys[0]] * 2
    assert recoveries(capture) == [("retry", "sub")] * 2
    assert sum("failed with ConnectionError. The next follows" in str(vars(each)) for each in caplog.records) == 2


async def test_a_sub_workflow_that_loses_its_worker_goes_on_from_its_last_step(cluster):
    played = []

    async def first(number, ctx):
        played.append("first")
        await ctx.set("kept", 5)
        await ctx.send(number)

    async def pay(number, ctx):
        await step(ctx, "charge", played.append, "charge")
        if "hang" not in played:
            played.append("hang")
            await asyncio.Event().wait()
        await ctx.output(await ctx.get("kept"))

    inner = Flow("dotnet").step("a", first, int).step("pay", pay).chain("a", "pay").build()
    workflow = Flow("dotnet").nest("sub", inner).step("end", output).chain("a", "sub", "end").build()
    async with cluster.worker(workflow, shutdown_grace=0):
        run = await cluster.client(workflow).start(1)
        await until(lambda: "hang" in played)
    async with cluster.worker(workflow):
        assert ((await run.result()).outputs, played) == ([5], ["first", "charge", "hang"])


async def test_steps_in_tasks_keep_their_own_results_when_a_retry_has_them_in_another_order(cluster):
    paid, order = [], ["tea", "milk"]

    async def pay(item):
        paid.append(item)
        return item.upper()

    async def act(message, ctx):
        async def buy(item):
            for _ in range(order.index(item)):
                await asyncio.sleep(0)
            return await step(ctx, "pay", pay, item)

        receipts = await asyncio.gather(buy("tea"), buy("milk"))
        order.reverse()
        if order[0] == "milk":
            raise ConnectionError
        await ctx.output(receipts)

    async with cluster.serving(Flow("python").step("a", act).policy(retry=Retry(2, delay=0)).build()) as client:
        assert (await client.session(cluster.queue).run(1)).outputs == [["TEA", "MILK"]]
    assert paid == ["tea", "milk"]


async def test_steps_that_overlap_or_repeat_have_keys_and_results_of_their_own(cluster):
    keys, attempts = [], []

    async def double(number):
        keys.append(current_step_key())
        return number * 2

    async def act(number, ctx):
        attempts.append(number)
        results = await asyncio.gather(*(step(ctx, "double", double, each) for each in (1, 2, 2)))
        if len(attempts) % 2:
            raise ConnectionError
        await ctx.output(results)

    async with cluster.serving(Flow("python").step("a", act).policy(retry=QUICKLY).build()) as client:
        assert [(await client.run(1)).outputs for _ in range(2)] == [[[2, 4, 4]]] * 2
    assert len(keys) == len(set(keys)) == 6


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_step_whose_error_failed_the_turn_runs_again_though_a_later_one_was_recorded(cluster, is_nested):
    outages = [ConnectionError()]

    async def charge():
        if outages:
            raise outages.pop()
        return "paid"

    async def act(number, ctx):
        try:
            await ctx.output(await step(ctx, "charge", charge))
        finally:
            await step(ctx, "audit", str)

    flow = Flow("python").step("a", act)
    if is_nested:
        flow = Flow("python").nest("a", flow.build()).step("end", output).chain("a", "end")
    assert (await cluster.run(flow.policy(retry=QUICKLY).build())).outputs == ["paid"]


async def test_a_step_whose_thread_outlasts_the_time_out_is_not_repeated(cluster):
    calls = []

    def slow():
        calls.append(1)
        time.sleep(0.7)
        return "done"

    async def act(number, ctx):
        await ctx.output(await step(ctx, "slow", slow))

    result = await cluster.run(Flow("python").step("a", act).policy(timeout=0.5, retry=QUICKLY).build())
    assert (result.outputs, calls) == (["done"], [1])


async def test_a_step_too_large_to_record_fails_once(cluster):
    calls = []

    async def fetch():
        calls.append(1)
        return random.Random(0).randbytes(2_200_000).hex()

    flow = Flow("python").step("a", lambda number, ctx: step(ctx, "fetch", fetch)).policy(retry=QUICKLY)
    with pytest.raises(PayloadError, match=r"record of the steps of the turn '1\.1 a'"):
        await cluster.run(flow.build())
    assert calls == [1]


@pytest.mark.parametrize(
    ("own", "clients", "tries"),
    [
        ({"retry": Retry(2, delay=0), "timeout": 0.05}, None, 2),
        ({"retry": Retry(delay=0, on=KeyError), "timeout": 0.05}, None, 1),
        ({"retry": QUICKLY, "timeout": 0.05}, TurnPolicy(retry=RetryPolicy(maximum_attempts=1)), 1),
        ({"timeout": 600}, TurnPolicy(timeout=0.05), 1),
    ],
)
async def test_the_builders_policy_holds_where_the_clients_is_silent(cluster, own, clients, tries):
    calls = []

    async def hang(number, ctx):
        calls.append(number)
        await asyncio.Event().wait()

    workflow = Flow("dotnet").step("a", hang).policy("a", **own).build()
    assert isinstance(await error_of(cluster.run(workflow, policy=clients)), TimeoutError)
    assert len(calls) == tries


def asking(api, seconds, **default):
    if api == "dotnet":
        return dotnet.RequestPort.Create(int, str, "ask", timeout=seconds, **default)

    class Ask(twinflow.Executor):
        @twinflow.handler
        async def ask(self, number: int, ctx: twinflow.WorkflowContext):
            await ctx.request_info(number, str, timeout=seconds, **default)

        @twinflow.response_handler
        async def answered(self, number: int, answer: str, ctx: twinflow.WorkflowContext[str]):
            await ctx.send_message(answer)

    return Ask("ask")


async def ended(run):
    while await run.is_open():  # noqa: ASYNC110 (it ends on the server)
        await asyncio.sleep(0.05)
    return await run.result()


@pytest.mark.parametrize(("default", "ending"), [({"default": "no"}, ("completed", ["no"])), ({}, ("cancelled", []))])
async def test_a_deadline_gives_the_default_or_cancels(cluster, api, default, ending):
    capture = SpanCapture()
    flow = Flow(api).node("ask", asking(api, 0.05, **default)).step("end", output, str).chain("a", "ask", "end")
    async with cluster.serving(flow.build(provider=capture.tracer_provider, profile=api)) as client:
        first = await client.run(1)
        assert first.outcome == "waiting"
        result = await ended(client.get(first.session_id))
    assert (result.outcome, result.outputs) == ending
    assert recoveries(capture) == [("deadline", "ask")]


async def test_an_answer_is_taken_before_its_deadline(cluster):
    flow = Flow("python").node("ask", asking("python", 600, default="no")).step("end", output).chain("a", "ask", "end")
    async with cluster.serving(flow.build()) as client:
        run = client.get((await client.run(1)).session_id)
        await run.respond({id_of((await run.pending_requests())[0]): "yes"})
        assert (await run.result()).outputs == ["yes"]


async def test_a_late_answer_is_refused_while_a_sibling_holds_the_deadline_back(cluster):
    release, held = asyncio.Event(), []

    async def hold(number, ctx):
        held.append(number)
        await release.wait()
        await ctx.send(number)

    flow = Flow("python").node("ask", asking("python", 0.01, default="no")).step("end", output).step("slow", hold)
    async with cluster.serving(
        flow.fan_out("a", ["ask", "slow"]).edge("ask", "end").edge("slow", "end").build()
    ) as client:
        session = client.session(cluster.queue)
        run = await session.send(1)
        await until(lambda: held)
        while not (pending := await run.pending_requests()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.02)
        with pytest.raises(RequestNotPendingError, match="passed its deadline"):
            await session.respond({id_of(pending[0]): "yes"})
        release.set()
        assert set((await run.result()).outputs) == {1, "no"}
        assert await run.pending_requests() == []
        await session.end()


async def test_heartbeats_follow_lost_after(cluster):
    started, release = [], asyncio.Event()

    async def hold(number, ctx):
        started.append(number)
        await release.wait()

    async def has_beaten(run):
        described = await cluster.server.get_workflow_handle(run.session_id).describe()
        return described.raw_description.pending_activities[0].HasField("heartbeat_details")

    workflow = Flow("python").step("a", hold).build()
    async with cluster.serving(workflow, policy=TurnPolicy(lost_after=120)) as client:
        patient = await client.start(1)
        await until(lambda: started)
        eager = await cluster.client(workflow, policy=TurnPolicy(lost_after=3)).start(2)
        await until(lambda: len(started) == 2)
        while not await has_beaten(eager):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        assert not await has_beaten(patient)
        release.set()
        await asyncio.gather(patient.result(), eager.result())
