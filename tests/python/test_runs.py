"""Results and streams under the Python API."""

import asyncio
import threading
from typing import Any, Never

import pytest

from tests.twins import Flow, other_tasks, output, settle
from twinflow import (
    InMemoryCheckpointStorage,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowConvergenceException,
    WorkflowException,
    WorkflowRunState,
    executor,
)


def counter(seen, until=10**9, shareable=True):
    async def count(n, ctx):
        seen.append(n)
        await ctx.output(n)
        if n < until:
            await ctx.send(n + 1)

    return Flow("python").step("a", count, int, shareable).edge("a", "a").build()


async def test_a_stream_has_every_event_and_a_result_leaves_out_the_lifecycle():
    workflow = counter([], until=1)
    step = ["superstep_started", "executor_invoked", "output", "executor_completed", "superstep_completed"]
    assert [event.type async for event in workflow.run(1, stream=True)] == ["started", "status", *step, "status"]
    result = await workflow.run(1)
    assert [event.type for event in result] == step
    assert [event.state for event in result.status_timeline()] == [WorkflowRunState.IN_PROGRESS, WorkflowRunState.IDLE]
    assert (result.get_final_state(), result.outcome) == (WorkflowRunState.IDLE, "completed")
    assert [event.type for event in await workflow.run(1, include_status_events=True)] == ["status", *step, "status"]


async def test_a_failure_comes_as_events_and_then_as_the_exception_itself():
    error = KeyError("no such order")

    async def fail(message, ctx):
        raise error

    workflow, events = Flow("python").step("a", fail).build(), []
    with pytest.raises(KeyError) as raised:  # noqa: PT012
        async for event in workflow.run(1, stream=True):
            events.append(event)
    assert raised.value is error
    assert [event.type for event in events[-3:]] == ["executor_failed", "failed", "status"]
    details = events[-2].details
    assert (details.error_type, details.message, details.executor_id) == ("KeyError", "KeyError", "a")
    assert workflow.status is WorkflowRunState.FAILED


async def test_an_input_of_the_wrong_type_starts_the_run_and_then_fails_it():
    seen = []
    with pytest.raises(RuntimeError, match=r"'a' cannot handle an input of type str\. Pass .*int"):
        await counter(seen).run("one")
    assert seen == []


@pytest.mark.parametrize(
    "arguments", [{}, {"message": 1, "responses": {"r": 1}}, {"message": 1, "checkpoint_id": "c"}, {"responses": {}}]
)
def test_run_takes_a_message_alone_or_responses(arguments):
    with pytest.raises(ValueError, match="responses"):
        counter([]).run(**arguments)


async def test_the_iteration_limit_allows_finishing_on_the_last_superstep():
    @executor
    async def down(n: int, ctx: WorkflowContext[int]) -> None:
        if n > 1:
            await ctx.send_message(n - 1)

    workflow = WorkflowBuilder(5, start_executor=down).add_edge(down, down).build()
    assert (await workflow.run(5)).outcome == "completed"
    with pytest.raises(WorkflowConvergenceException, match="after 5 supersteps"):
        await workflow.run(6)


async def test_events_show_values_as_they_were_and_handlers_get_the_object_itself():
    class Local:  # Pickle cannot name a local class, so it takes the other way to a copy.
        def __init__(self):
            self.items = [1]

    @executor
    async def change(message: Any, ctx: WorkflowContext[Never, Any]) -> None:
        await ctx.yield_output(message)
        getattr(message, "items", message).append(2)

    for message in ([1], Local()):
        result = await WorkflowBuilder(start_executor=change).build().run(message)
        invoked, completed = (event.data for event in result if event.type.startswith("executor_"))
        assert [getattr(value, "items", value) for value in (invoked, completed[0])] == [[1], [1]]
        assert result.get_outputs()[0] is message


@pytest.mark.parametrize("payload", [threading.Lock(), (n for n in range(3)), {"inside": threading.Lock()}])
async def test_a_payload_that_cannot_be_copied_is_passed_as_it_is(payload):
    async def keep(message, ctx):
        await ctx.set("k", message)
        await ctx.send(await ctx.get("k"))

    [passed] = (await Flow("python").step("a", keep).step("b", output).edge("a", "b").run(payload)).outputs
    assert passed is payload


async def test_state_is_copied_in_and_out():
    @executor
    async def juggle(n: int, ctx: WorkflowContext[Never, Any]) -> None:
        items = [1]
        ctx.set_state("items", items)
        items.append(2)
        ctx.get_state("items").append(3)
        ctx.state.set("gone", 1)
        ctx.state.delete("gone")
        await ctx.yield_output((ctx.state.export_state(), ctx.state.has("gone"), ctx.get_state("gone", "default")))

    result = await WorkflowBuilder(start_executor=juggle).build().run(1)
    assert result.get_outputs() == [({"items": [1]}, False, "default")]


async def test_events_arrive_while_their_handler_is_still_running():
    read = asyncio.Event()

    async def wait_for_reader(message, ctx):
        await ctx.output("first")
        await read.wait()
        await ctx.output("second")

    seen = []
    async with asyncio.timeout(5):
        async for event in Flow("python").step("a", wait_for_reader).build().run(1, stream=True):
            if event.type == "output":
                seen.append(event.data)
                read.set()
    assert (seen, other_tasks()) == (["first", "second"], set())


async def test_a_stream_runs_no_further_than_it_is_read():
    seen = []
    async with counter(seen).run(1, stream=True) as stream:
        async for event in stream:
            await settle()
            if event.type == "output" and event.data == 3:
                break
    assert (seen, other_tasks()) == ([1, 2, 3], set())


async def test_a_handler_that_floods_a_slow_reader_is_made_to_wait():
    made = []

    async def flood(message, ctx):
        for n in range(100_000):
            made.append(n)
            await ctx.output(n)

    async with Flow("python").step("a", flood).build().run(1, stream=True) as stream:
        async for event in stream:
            if event.type == "output":
                await settle()
                break
    assert len(made) < 2000


async def test_a_streams_result_keeps_only_outputs_requests_and_status():
    stream = counter([], until=50).run(1, stream=True)
    async for _ in stream:
        break
    result = await stream.get_final_response()
    assert {event.type for event in result} == {"output"}
    assert (result.get_outputs(), result.get_final_state()) == (list(range(1, 51)), WorkflowRunState.IDLE)


async def test_a_streamed_handler_is_not_in_its_readers_task():
    async def impatient(message, ctx):
        try:
            async with asyncio.timeout(0):
                await ctx.output(asyncio.current_task())
                await asyncio.Event().wait()
        except TimeoutError:
            await ctx.output("timed out")

    seen = []
    async for event in Flow("python").step("a", impatient).build().run(1, stream=True):
        await asyncio.sleep(0.001)
        if event.type == "output":
            seen.append(event.data)
    assert isinstance(seen[0], asyncio.Task)
    assert (seen[0] is asyncio.current_task(), seen[1]) == (False, "timed out")


async def test_a_reader_may_await_the_same_future_as_a_handler():
    future = asyncio.get_running_loop().create_future()

    async def wait(message, ctx):
        await ctx.output("waiting")
        await ctx.output(await future)

    stream = Flow("python").step("a", wait).build().run(1, stream=True)
    async for event in stream:
        if event.type == "output" and not future.done():
            asyncio.get_running_loop().call_soon(future.set_result, "done")
            await future
    assert (await stream.get_final_response()).get_outputs() == ["waiting", "done"]


async def test_each_event_may_be_read_from_another_task():
    stream, types = counter([], until=2).run(1, stream=True), []
    while event := await asyncio.create_task(asyncio.wait_for(anext(stream, None), 5)):
        types.append(event.type)
    assert types.count("output") == 2


async def test_cancelling_the_reader_cancels_the_run():
    async def hang(message, ctx):
        await asyncio.Event().wait()

    workflow = Flow("python").step("a", hang).build()
    stream = workflow.run(1, stream=True)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(stream.get_final_response(), 0.01)
    assert (other_tasks(), workflow.status) == (set(), WorkflowRunState.CANCELLED)


async def test_an_endless_stream_lets_other_tasks_run():
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(Flow("python").edge("a", "a").build().run(1, stream=True).get_final_response(), 0.01)


async def left_at_first_output(stream):
    async for event in stream:
        if event.type == "output":
            return


async def test_a_stream_that_was_left_gives_way_to_the_next_call_on_its_session_and_says_so():
    session = counter([], until=3).session()
    await left_at_first_output(stream := session.run(1, stream=True))
    assert (await session.run(3)).get_outputs() == [3]
    with pytest.raises(WorkflowException, match="left half read"):
        await stream.get_final_response()


@pytest.mark.parametrize("stored", [False, True])
async def test_a_stream_that_was_left_can_be_read_on(stored, monkeypatch):
    monkeypatch.setattr("twinflow._local.feed._GRACE_SECONDS", 0)
    seen, storage = [], InMemoryCheckpointStorage() if stored else None
    await left_at_first_output(stream := counter(seen, until=3).run(1, stream=True, checkpoint_storage=storage))
    await asyncio.sleep(0.02)
    if stored:
        assert [record.status for record in await storage.list_sessions()] == ["interrupted"]
    assert ((await stream.get_final_response()).get_outputs(), seen) == ([1, 2, 3], [1, 2, 3])


async def test_a_stream_that_is_never_read_runs_nothing():
    seen = []
    workflow = counter(seen, until=1, shareable=False)
    unread = workflow.run(7, stream=True)
    await workflow.run(1)
    await unread.aclose()
    assert (seen, other_tasks()) == ([1], set())
