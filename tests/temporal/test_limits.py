"""Long runs, wide ones and large values. The limits are lowered where they can be, to keep these quick."""

import asyncio
import random
import threading

import pytest

from tests.temporal.cluster import assert_same_trace, error_of, id_of
from tests.twins import Flow, output, run
from twinflow.temporal import PayloadError, RequestNotPendingError, TurnPolicy
from twinflow.testing import SpanCapture


def noise(size, seed=0):
    """Text that compresses badly."""
    return random.Random(seed).randbytes(size // 2).hex()


async def count_down(number, ctx):
    await ctx.output(number)
    await ctx.set("total", (await ctx.get("total") or 0) + number)
    await (ctx.send(number - 1) if number else ctx.output(await ctx.get("total")))


async def test_continuing_as_new_keeps_state_joins_requests_events_and_the_trace(cluster, api):
    def build(capture):
        flow = Flow(api).step("loop", count_down, int).ask("ask", int, int).step("end", output, int)
        flow.fan_out("a", ["loop", "ask", "early"]).edge("loop", "loop").edge("ask", "late", lambda m: m == 7)
        return flow.join(["early", "late"], "end").build(provider=capture.tracer_provider, profile=api)

    local, remote = SpanCapture(), SpanCapture()
    expected = await run(build(local), 12, [7])
    async with cluster.serving(build(remote), continue_after=20) as client:
        first = await client.run(12)
        assert len(await cluster.executions(first.session_id)) > 3
        later = client.get(first.session_id)
        assert list(map(repr, (await later.result()).events)) == list(map(repr, first.events))
        (request,) = await later.pending_requests()
        await later.respond({id_of(request): 7})
        second = await later.result()
    assert first.outputs + second.outputs == expected.outputs == [*range(12, -1, -1), 78, 12, 7]
    assert_same_trace(local.spans, remote.spans)


async def test_an_answer_is_taken_once_while_the_session_continues_as_new(cluster):
    done = asyncio.Event()

    async def spin(number, ctx):
        if not done.is_set():
            await ctx.send(number)

    flow = Flow("python").step("loop", spin).ask("ask").step("end", output)
    workflow = flow.fan_out("a", ["loop", "ask"]).edge("loop", "loop").edge("ask", "end").build()
    async with cluster.serving(workflow, continue_after=10) as client:
        running = await client.start(1)
        async for event in running.events():
            if event.type == "request_info":
                answer = {event.request_id: "yes"}
            elif event.type == "superstep_started" and event.iteration == 5:
                await running.respond(answer)
                with pytest.raises(RequestNotPendingError):
                    await running.respond(answer)
                done.set()
        assert (await running.result()).outputs == ["yes"]


async def test_a_wide_fan_out_is_throttled_and_continues_as_new_within_its_superstep(cluster, api):
    running, most, calls = 0, 0, 0

    async def branch(number, ctx):
        nonlocal running, most, calls
        running, calls = running + 1, calls + 1
        most = max(most, running)
        await asyncio.sleep(0.05)
        running -= 1
        await ctx.send(number)

    def build(capture):
        flow, names = Flow(api).step("end", output, int), [f"b{place}" for place in range(40)]
        for name in names:
            flow.step(name, branch)
        return flow.fan_out("a", names).join(names, "end").build(provider=capture.tracer_provider, profile=api)

    local, remote = SpanCapture(), SpanCapture()
    result = await cluster.run(build(remote), max_parallel_turns=5, continue_after=10)
    assert (result.outputs, calls) == ([1] * 40, 40)
    assert 1 < most <= 5
    assert max(map(len, await cluster.executions(result.session_id))) < 100
    await run(build(local))
    assert_same_trace(local.spans, remote.spans)


async def test_large_state_and_messages_enter_the_history_once(cluster, api):
    big = noise(300_000)

    async def fill(number, ctx):
        await ctx.set("big", big)
        await ctx.send(number)

    async def measure(number, ctx):
        await ctx.output(await ctx.get("big") == big)

    def build():
        flow, names = Flow(api).step("a", fill), [f"b{place}" for place in range(10)]
        for name in names:
            flow.step(name, measure)
        return flow.fan_out("a", names).build()

    async with cluster.serving(build()) as client, cluster.second_worker(build()):
        result = await client.run(1)
    assert result.outputs == [True] * 10
    (events,) = await cluster.executions(result.session_id)
    assert sum(event.ByteSize() for event in events) < 400_000


async def test_a_join_may_gather_more_than_one_payload_holds(cluster, api):
    def sender(seed):
        return lambda number, ctx: ctx.send(noise(1_200_000, seed))

    def build():
        flow = (
            Flow(api)
            .step("left", sender(1))
            .step("right", sender(2))
            .step("end", lambda m, ctx: ctx.output(m[-8:]), str)
        )
        return flow.fan_out("a", ["left", "right"]).join(["left", "right"], "end").build()

    # The second worker has made neither value, so it has to borrow both.
    other = f"{cluster.queue}-other"
    async with cluster.worker(build(), task_queue=other):
        result = await cluster.run(build(), policies={"end": TurnPolicy(task_queue=other)})
    assert result.outputs == [noise(1_200_000, seed)[-8:] for seed in (1, 2)]


DEEDS = {
    "message": lambda value: lambda number, ctx: ctx.send(value),
    "output": lambda value: lambda number, ctx: ctx.output(value),
    "state": lambda value: lambda number, ctx: ctx.set("key", value),
}


@pytest.mark.parametrize("deed", DEEDS.values(), ids=DEEDS)
@pytest.mark.parametrize(
    ("value", "cause"), [("x" * 2_100_000, "limit on Temporal"), (threading.Lock(), "lock")], ids=["large", "lock"]
)
async def test_a_value_that_cannot_travel_fails_at_once_with_the_executors_name(cluster, api, deed, value, cause):
    error = await error_of(cluster.run(Flow(api).step("culprit", deed(value)).chain("a", "culprit", "z").build()))
    assert isinstance(error, PayloadError)
    assert "'culprit'" in str(error)
    assert cause in str(error)


async def test_an_input_or_an_answer_that_cannot_travel_is_refused(cluster):
    async with cluster.serving(Flow("python").ask("ask").chain("a", "ask").build()) as client:
        for value in ("x" * 2_100_000, threading.Lock()):
            with pytest.raises(PayloadError, match="input for 'a'"):
                await client.start(value)
        waiting = client.get((await client.run(1)).session_id)
        (request,) = await waiting.pending_requests()
        with pytest.raises(PayloadError, match="answer for 'ask'"):
            await waiting.respond({request.request_id: "x" * 2_100_000})
        assert len(await waiting.pending_requests()) == 1


async def test_a_session_too_large_to_continue_goes_on_until_its_history_is_full(cluster):
    async def hoard(number, ctx):
        if number <= 3:
            await ctx.set(f"part{number}", noise(1_500_000, number))
        await (ctx.send(number + 1) if number < last else ctx.output(number))

    async with cluster.serving(Flow("python").step("a", hoard).edge("a", "a").build(), continue_after=20) as client:
        last = 8
        assert (await client.run(1)).outputs == [8]
        last = 100
        with pytest.raises(PayloadError, match="history is full at the turn of 'a'"):
            await client.run(1)


async def test_a_superstep_that_would_overfill_the_history_fails_with_an_executors_name(cluster):
    flow, names = Flow("python"), [f"b{place}" for place in range(12)]
    for name in names:
        flow.step(name, lambda number, ctx: ctx.output("x" * 1_900_000))
    with pytest.raises(PayloadError, match=r"turn of 'b\d+', what superstep 2 has produced"):
        await cluster.run(flow.fan_out("a", names).build())
